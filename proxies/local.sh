#!/usr/bin/env bash
# Runs a real HTTP proxy and a real SOCKS5 proxy on loopback until Ctrl-C, for trying things out.
# They are the two in example.txt. On Debian: apt install tinyproxy-bin microsocks
set -euo pipefail

for program in tinyproxy microsocks; do
    command -v $program >/dev/null || { echo "$program is not installed" >&2; exit 1; }
done

config=$(mktemp)
trap 'rm -f "$config"; kill $(jobs -p) 2>/dev/null' EXIT
printf '%s\n' "Port 8881" "Listen 127.0.0.1" "BasicAuth user secret" "LogLevel Warning" >"$config"

tinyproxy -d -c "$config" &
microsocks -i 127.0.0.1 -p 8882 -u user -P secret &
echo "Proxies are up. Try: crawl proxies check URL -s proxies.file=proxies/example.txt"
wait -n
