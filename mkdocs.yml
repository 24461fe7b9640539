# `make docs` gathers the pages and the files that they link to, and then builds this.
site_name: crawler
docs_dir: build/pages
site_dir: build/manual
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another host
nav:
  - README.md
  - docs/guide.md
  - examples/README.md
  - Topics:
      - docs/sites.md
      - docs/outputs.md
      - docs/failures.md
      - docs/rendering.md
      - docs/archives.md
      - docs/scrapy.md
      - docs/fleet.md
      - docs/performance.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/keys.md
      - docs/reference/api.md
  - CHANGELOG.md
  - docs/architecture.md
  - CONTRIBUTING.md
