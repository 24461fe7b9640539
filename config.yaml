# To change a setting, uncomment its line. The values shown are the defaults, except those
# that are marked as examples. A running crawl applies your edit within 2 s of saving, and
# `crawl check URL` shows the settings that apply to a site.
#
# Durations are seconds, or 500ms, 30s, 5m, 2h, 7d.
# Rates are requests a second, or 30/min, 1000/h, unlimited.

# concurrency: 64        # the most requests in flight, over all domains
# user_agent: mybot/1.0 (+https://me.example/bot)    # an example; say who you are
# robots: true           # obey robots.txt
# store: .crawl          # where jobs are kept: a folder, postgresql://host/database or redis://host/0

defaults:                # these apply to each domain
  # rate: 2              # requests a second
  # burst: 1             # requests that may be sent at once after an idle spell
  # concurrency: 4       # the most requests in flight to one domain
  # timeout: 30s         # for each attempt
  # max_body: 32MB
  # render: false        # true runs every page in a browser; auto runs only the nearly empty ones
  retry:                 # the wait doubles with each retry, and jitter randomises it
    # max_attempts: 5
    # base_delay: 1s
    # max_delay: 2m
    # jitter: full
  breaker:               # holds back requests while a site is down
    # consecutive: 5     # failures in a row, after which the site is tested
    # cooldown: 15s      # the first wait before it is tested again
    # give_up_after: 30m

domains:                 # any key of `defaults`, for one host and its subdomains
  # shop.example: {rate: 10, retry: {max_attempts: 3}}    # an example

proxies:
  # file: proxies/example.txt    # an example
  # cooldown: 10m        # how long a blocked proxy is left unused on that domain

browser:
  # pages: 4             # the most pages open at once, in each process
  # block: [image, media, font]

expect:                  # examples; a run that misses one exits with code 3
  # min_items: 500
  # fields: {price: 0.95}    # 95% of the items must have a price
