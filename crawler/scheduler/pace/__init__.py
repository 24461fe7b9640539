"""How fast a domain is asked."""
