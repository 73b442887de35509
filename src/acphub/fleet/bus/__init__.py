"""NATS: the connection, the streams, the subjects and the messages on them."""
