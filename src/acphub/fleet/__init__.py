"""Many hubs in one list, over NATS JetStream."""
