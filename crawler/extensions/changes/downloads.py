"""Takes the files that `--files` saved for removed items out of `downloads`, and nothing else."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from crawler.extensions.changes.values import Item


async def drop_downloads(
    folder: str, removed: AsyncIterator[Item], kept: AsyncIterator[Item], saved_by: float
) -> None:
    """A file that has another size now, or was written after `saved_by`, is the user's."""
    sizes = {item["path"]: item.get("size") async for item in removed if _has_path(item)}
    if sizes:
        async for item in kept:
            if _has_path(item):
                sizes.pop(item["path"], None)
    root = Path(folder).expanduser()
    for path, size in sizes.items():
        # It ends at a file that is elsewhere or gone, or at the first folder that is not empty.
        with suppress(OSError, ValueError):
            name = (file := Path(path)).relative_to(root)
            is_as_saved = (found := file.stat()).st_size == size and found.st_mtime <= saved_by
            if is_as_saved and file.resolve() == root.resolve() / name:
                file.unlink()
                for above in name.parents[:-1]:
                    (root / above).rmdir()


def _has_path(item: Item) -> bool:
    return isinstance(item.get("path"), str)
