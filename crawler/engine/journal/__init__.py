"""What has happened since the last commit."""
