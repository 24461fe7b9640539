"""Answers that stand in for the page that was asked for."""
