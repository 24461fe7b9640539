"""How a request travels: what the client needs from a protocol, and HTTP/1."""
