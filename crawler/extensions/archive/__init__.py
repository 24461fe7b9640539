"""`--archive` writes a crawl as WARC, and `--replay` runs a spider from such files."""
