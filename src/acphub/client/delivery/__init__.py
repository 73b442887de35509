"""Getting each message across once and in order, over links that come and go."""
