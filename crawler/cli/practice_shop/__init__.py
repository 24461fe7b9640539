"""The practice shop, its proxies and its spider."""
