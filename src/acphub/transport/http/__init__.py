"""One request and its response, over HTTP/1.1 or HTTP/2, and who may make it."""
