"""Runs spiders of the project in this folder, in one process: run_all.py ENGINE NAME..."""

import json
import sys
from pathlib import Path

from scrapy.spiderloader import SpiderLoader
from scrapy.utils.project import get_project_settings

engine, *names = sys.argv[1:]
settings = get_project_settings()

if engine == "scrapy":
    from scrapy.crawler import CrawlerProcess

    settings["FEEDS"] = {"%(name)s.jsonl": {"format": "jsonlines"}}
    process = CrawlerProcess(settings)
    for name in names:
        process.crawl(name)
    process.start()
else:
    import crawler
    from crawler.extensions.scrapy.project import make_bridge

    for name in names:
        bridge = make_bridge(SpiderLoader.from_settings(settings).load(name), settings, {})
        result = crawler.run(bridge, config="config.yaml", job=name, output=f"{name}.jsonl")
        outcome = {"letters": result.dead_letters, "held": len(bridge.requests.held)}
        Path(f"{name}.outcome").write_text(json.dumps(outcome))
