# These are the defaults. A running crawl applies an edit within 2 s of its saving, and
# `crawl check URL` shows what is in force for a site.
#
# Durations are seconds, or 500ms, 30s, 5m, 2h, 7d.
# Rates are a number a second, or 30/min, 1000/h, unlimited.

# concurrency: 64        # requests in flight, over all domains
# user_agent: mybot/1.0 (+https://me.example/bot)    # say who you are; default: crawler/<version>
# robots: true
# store: .crawl          # a folder of SQLite jobs, or redis://host:6379/0

defaults:                # for every domain
  # rate: 2
  # burst: 1
  # concurrency: 4
  # timeout: 30s
  # max_body: 32MB
  # render: false        # true runs pages in a browser; auto, only those that arrive empty
  retry:
    # max_attempts: 5
    # base_delay: 1s
    # max_delay: 2m
    # jitter: full
  breaker:
    # consecutive: 5
    # cooldown: 15s
    # give_up_after: 30m

domains:                 # any of the above, for a host and its subdomains
  # shop.example: {rate: 10, retry: {max_attempts: 3}}

proxies:
  # file: proxies/example.txt
  # cooldown: 10m

browser:
  # pages: 4             # open at once, in each process
  # block: [image, media, font]

expect:                  # a run that misses one of these exits with 3
  # min_items: 500
  # fields: {price: 0.95}
