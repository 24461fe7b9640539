from crawler import UrlListSpider


class Urls(UrlListSpider):
    """What became of each URL in a text or CSV file: -a file=urls.csv [-a column=website]"""

    name = "urls"
