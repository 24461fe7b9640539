"""Picks the function that writes a whole file, by the ending of its name."""

from __future__ import annotations

import asyncio
import functools
import gzip
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path

from crawler.model.errors import UsageError
from crawler.model.extras import need_extra
from crawler.output.export import formats
from crawler.output.export.xml import write_xml
from crawler.store.protocol import ItemSource

Writer = Callable[[ItemSource, Path], Awaitable[None]]


def writer_for(name: str, formula_guard: bool) -> Writer:
    text_formats: dict[str, Writer] = {
        ".jsonl": formats.write_json_lines,
        ".json": formats.write_json,
        ".csv": functools.partial(formats.write_csv, formula_guard=formula_guard),
        ".xml": write_xml,
    }
    path = Path(name.lower())
    if path.suffix in text_formats:
        return text_formats[path.suffix]
    if path.suffix == ".gz" and (write := text_formats.get(Path(path.stem).suffix)):
        return functools.partial(_write_gzipped, write)
    if path.suffix == ".sqlite":
        return formats.write_sqlite
    if path.suffix == ".parquet":
        need_extra(name, "parquet", "pyarrow")
        from crawler.output.export.parquet import write_parquet

        return write_parquet
    raise UsageError(
        f"cannot tell the format of {name}; end it in .jsonl, .json, .csv or .xml, "
        "which .gz may follow, in .sqlite or .parquet, or in / for a folder of Markdown"
    )


async def _write_gzipped(write: Writer, store: ItemSource, path: Path) -> None:
    await write(store, path)
    await asyncio.to_thread(_compress, path)


def _compress(path: Path) -> None:
    packed = path.with_suffix(".gz")
    # With no name and no time in the header, the same items give the same bytes.
    with (
        path.open("rb") as plain,
        packed.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as compressor,
    ):
        shutil.copyfileobj(plain, compressor)
    packed.replace(path)
