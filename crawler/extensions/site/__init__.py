"""The spider behind `crawl run URL`."""
