"""Ready-made kinds of spider, and finding the user's own."""
