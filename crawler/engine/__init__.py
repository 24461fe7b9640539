"""Wires a run together, and carries each request from the queue to its commit."""
