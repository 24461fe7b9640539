"""What robots.txt allows, and when it is read."""
