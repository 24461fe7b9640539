"""The F1 of `response.markdown()` on pages whose articles are labelled.

    python benchmarks/markdown_accuracy.py FOLDER

FOLDER is a copy of https://github.com/scrapinghub/article-extraction-benchmark, or any folder with
pages named NAME.html.gz and a truth.json that maps each NAME to the text of its article.
"""

import argparse
import gzip
import json
import re
from collections import Counter
from pathlib import Path
from statistics import harmonic_mean, mean

from markdown_it import MarkdownIt

from crawler import Response, Selector

PARSER = MarkdownIt("commonmark").enable("table")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    labels = [file for name in ("ground-truth", "truth") for file in folder.glob(f"{name}.json")]
    pages = {file.name.removesuffix(".html.gz"): file for file in folder.rglob("*.html.gz")}
    truth = json.loads(labels[0].read_bytes()) if labels else {}
    if not truth:
        parser.error(f"{folder} has no labels in ground-truth.json or truth.json")
    if missing := truth.keys() - pages.keys():
        parser.error(f"{folder} has no page {min(missing)}.html.gz")
    scores = [_score(pages[name], label) for name, label in truth.items()]
    precision, recall = map(mean, zip(*scores, strict=True))
    f1 = harmonic_mean([precision, recall])
    print(f"{len(scores)} pages: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}")


def _score(page: Path, label: str | dict[str, str]) -> tuple[float, float]:
    html = gzip.decompress(page.read_bytes()).decode(errors="replace")
    ours = _phrases(Selector(PARSER.render(Response.from_html(html).markdown())).visible_text())
    right = _phrases(label if isinstance(label, str) else label["articleBody"])
    shared = (ours & right).total()
    return shared / max(1, ours.total()), shared / max(1, right.total())


def _phrases(text: str) -> Counter[tuple[str, ...]]:
    """Every run of four words."""
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[start : start + 4]) for start in range(len(words) - 3))


if __name__ == "__main__":
    main()
