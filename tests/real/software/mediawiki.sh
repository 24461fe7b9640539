#!/bin/bash
# A real MediaWiki on SQLite, with no robots.txt and no calls to the outside.
# Needs: apt-get install --no-install-recommends mediawiki php-cli php-sqlite3 php-mbstring php-xml php-intl
# Usage: mediawiki.sh DIR PORT [PAGES]   Serves until killed. Login: Admin / practice-password
# Truth: DIR/data/wiki.sqlite. Requests: DIR/access.log.
set -e
mkdir -p "$1"; D=$(realpath "$1"); PORT=$2; N=${3:-30}; WIKI=/usr/share/mediawiki
if [ ! -e "$D/ready" ]; then
  mkdir -p "$D"/{data,pages,cache}
  php $WIKI/maintenance/install.php --confpath "$D" --dbtype sqlite --dbpath "$D/data" --dbname wiki --scriptpath "" \
    --server "http://127.0.0.1:$PORT" --pass practice-password --skins Vector Handbook Admin >"$D/setup.log" 2>&1
  echo "\$wgPingback = false; \$wgUseInstantCommons = false; \$wgEnableEmail = false; \$wgJobRunRate = 0;
    \$wgCacheDirectory = '$D/cache'; \$wgArticlePath = '/index.php/\$1';" >>"$D/LocalSettings.php"
  for ((i = 0; i < N; i++)); do
    m=$(printf %03dX $i)
    echo "* [[Topic $i]]" >>"$D/pages/Main Page.txt"
    cat >"$D/pages/Topic $i.txt" <<TXT
This is article MARK$m. It explains how the night shift prepares the store, who signs the log, and what to do when the count is wrong.
== Steps ==
# Open the log STEP$m.
# Count the crates, as [[Topic $(((i + 1) % N))]] says.
{| class="wikitable"
! Name !! Value
|-
| crates || CELL$m
|}
<pre>count --crates CODE$m</pre>
The last paragraph END$m closes the article, and says whom to call after hours. [[Category:Group $((i % 2))]]
TXT
  done
  for group in 0 1; do echo "The articles of group $group." >"$D/pages/Category:Group $group.txt"; done
  php $WIKI/maintenance/importTextFiles.php --conf "$D/LocalSettings.php" --overwrite --rc "$D"/pages/*.txt >>"$D/setup.log" 2>&1
  php $WIKI/maintenance/runJobs.php --conf "$D/LocalSettings.php" >>"$D/setup.log" 2>&1
  cat >"$D/router.php" <<PHP
<?php
file_put_contents('$D/access.log', "{\$_SERVER['REQUEST_METHOD']} {\$_SERVER['REQUEST_URI']}\n", FILE_APPEND);
if (\$_SERVER['REQUEST_URI'] == '/robots.txt') return http_response_code(404);
return false;
PHP
  touch "$D/ready"
fi
MW_CONFIG_FILE=$D/LocalSettings.php exec php -d opcache.enable_cli=1 -q -S 127.0.0.1:$PORT -t $WIKI "$D/router.php" 2>>"$D/server.log"
