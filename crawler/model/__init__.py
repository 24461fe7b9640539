"""The few types that every part shares: stored requests, URLs, values and errors."""
