"""Runs Scrapy's spiders on our engine. It is imported only for such a spider."""
