"""What becomes of a Scrapy project's settings."""

import pytest
import scrapy
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.settings import Settings

from crawler.config.settings import Sources
from crawler.engine.options import RunOptions
from crawler.extensions.scrapy.findings import apply_to_run, findings
from crawler.extensions.scrapy.project import make_bridge
from crawler.model.errors import UsageError

RETRY = "scrapy.downloadermiddlewares.retry.RetryMiddleware"


class OwnRetry(RetryMiddleware):
    pass


def bridge_for(settings, **attributes):
    kind = type("Own", (scrapy.Spider,), {"name": "own", **attributes})
    return make_bridge(kind, Settings(settings), {})


def said(bridge, kind):
    return "\n".join(one.text for one in findings(bridge) if one.kind == kind)


def options_for(bridge, **given):
    sources = Sources(spider=bridge.settings)
    options = RunOptions(bridge, sources, sources.load(), **given)
    apply_to_run(bridge, options)
    return options


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {}),
        ({"ROBOTSTXT_OBEY": "False"}, {"robots": False}),
        ({"DOWNLOAD_DELAY": "0.25"}, {"defaults": {"rate": 4}}),
        ({"DOWNLOAD_DELAY": 0}, {"defaults": {"rate": "unlimited"}}),
        ({"CONCURRENT_REQUESTS": 3}, {"concurrency": 3}),
        ({"RETRY_TIMES": 1}, {"defaults": {"retry": {"max_attempts": 2}}}),
        ({"RETRY_TIMES": 9, "RETRY_ENABLED": 0}, {"defaults": {"retry": {"max_attempts": 1}}}),
        ({"RETRY_HTTP_CODES": "302,404"}, {"defaults": {"retry": {"statuses": [404]}}}),
        ({"DOWNLOADER_MIDDLEWARES": {RETRY: None}}, {"defaults": {"retry": {"max_attempts": 1}}}),
        ({"DOWNLOADER_MIDDLEWARES": {OwnRetry: 540}}, {}),
        (
            {"DOWNLOADER_MIDDLEWARES": {RETRY: None, OwnRetry: 550}},
            {"defaults": {"retry": {"max_attempts": 1}}},
        ),
        ({"ROBOTSTXT_USER_AGENT": "atlas"}, {"robots_agent": "atlas"}),
        ({"DOWNLOAD_VERIFY_CERTIFICATES": False}, {"defaults": {"tls": {"verify": False}}}),
        ({"DOWNLOAD_TLS_MIN_VERSION": "TLSv1.0"}, {"defaults": {"tls": {"legacy": True}}}),
        ({"DOWNLOAD_SLOTS": {"a.test": {"delay": 2}}}, {"domains": {"a.test": {"rate": 0.5}}}),
        ({"CRAWL_SAFE_POSTS": True}, {"defaults": {"safe_posts": True}}),
        ({"CRAWL_SAFE_POSTS": ["a.test"]}, {"domains": {"a.test": {"safe_posts": True}}}),
        ({"CRAWL_SAFE_POSTS": "a.test"}, {"domains": {"a.test": {"safe_posts": True}}}),
        (
            {"AUTOTHROTTLE_ENABLED": True, "CONCURRENT_REQUESTS_PER_DOMAIN": 16},
            {"defaults": {"concurrency": 1, "adaptive": True}},
        ),
    ],
)
def test_only_what_the_project_sets_is_mapped(theirs, ours):
    bridge = bridge_for(theirs)
    assert (bridge.settings, said(bridge, "stops")) == (ours, "")


@pytest.mark.filterwarnings("ignore::scrapy.exceptions.ScrapyDeprecationWarning")
def test_a_spiders_own_settings_and_old_attributes_beat_the_projects():
    bridge = bridge_for(
        {"DOWNLOAD_DELAY": 1, "USER_AGENT": "project", "DOWNLOAD_TIMEOUT": 5},
        custom_settings={"DOWNLOAD_TIMEOUT": 7},
        download_delay=4,
        user_agent="spider",
    )
    assert bridge.settings == {"user_agent": "spider", "defaults": {"rate": 0.25, "timeout": 7}}


@pytest.mark.parametrize(
    "key", ["scrapy.downloadermiddlewares.cookies.CookiesMiddleware", CookiesMiddleware]
)
def test_a_component_that_we_take_over_stays_off_when_the_project_lists_it(key):
    settings = bridge_for({"DOWNLOADER_MIDDLEWARES": {key: 90}}).crawler.settings
    assert "Cookies" not in str(
        list(settings.get_component_priority_dict_with_base("DOWNLOADER_MIDDLEWARES"))
    )


def test_what_has_no_effect_is_named():
    theirs = {"JOBDIR": "x", "REDIRECT_MAX_TIMES": 3, "DNS_TIMEOUT": 1, "HTTPCACHE_DIR": "y"}
    differences = said(bridge_for(theirs | {"DOWNLOADER_MIDDLEWARES": {OwnRetry: 1}}), "differs")
    for name in (*theirs, "OwnRetry", "CRAWL_SAFE_POSTS", "limits are kept"):
        assert name in differences


def test_all_that_stops_a_spider_comes_in_one_error():
    theirs = {
        "SCHEDULER": "own.Scheduler",
        "DUPEFILTER_CLASS": "own.Filter",
        "DOWNLOAD_HANDLERS": {"https": "own.Handler"},
        "DOWNLOAD_DELAY": "soon",
        "DOWNLOAD_TIMEOUT": -1,
        "FEEDS": {"%(missing)s.json": {}},
    }
    plugins = {
        "DOWNLOADER_MIDDLEWARES": {"scrapy_splash.SplashMiddleware": 725},
        "ADDONS": {"scrapy_redis.Addon": 500},
    }
    with pytest.raises(UsageError) as error:
        options_for(bridge_for(theirs | plugins))
    for name in (*theirs, "scrapy_splash", "scrapy_redis"):
        assert name in str(error.value)


def test_the_projects_limits_and_cache_apply_unless_the_command_gave_its_own():
    theirs = {"CLOSESPIDER_ITEMCOUNT": 5, "CLOSESPIDER_PAGECOUNT": "7", "HTTPCACHE_ENABLED": True}
    options = options_for(bridge_for(theirs), max_items=50)
    assert (options.max_items, options.max_pages, options.cache) == (50, 7, "replay")


def test_a_cache_that_is_meant_to_expire_is_revalidated():
    bridge = bridge_for({"HTTPCACHE_ENABLED": True, "HTTPCACHE_EXPIRATION_SECS": 60})
    assert options_for(bridge).cache == "revalidate"


def test_a_signal_that_is_never_sent_is_a_finding_only_if_someone_listens():
    def said(bridge):
        return [one.kind for one in findings(bridge) if "bytes_received" in one.text]

    listening = bridge_for({})
    listening.crawler.signals.connect(said, scrapy.signals.bytes_received)
    assert (said(listening), said(bridge_for({}))) == (["differs"], [])
