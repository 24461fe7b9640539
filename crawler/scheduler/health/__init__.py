"""Whether a domain is asked at all: its breaker, and giving up on it."""
