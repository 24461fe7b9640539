"""Finds the spider that a command names."""
