"""What leaves a crawl: its items, and what it says about itself."""
