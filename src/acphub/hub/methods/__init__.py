"""The methods that clients call, and the way from a request to its answer."""
