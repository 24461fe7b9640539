"""Which identity sends a request, and when one rests."""
