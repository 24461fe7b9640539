"""Calls of users' code, and what they yield."""
