"""How a request travels: what the client needs from a protocol, HTTP/1 and HTTP/2."""
