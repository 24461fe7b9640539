"""Gives a download its name once its answer is accepted, and no name to two downloads of a job."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path

from crawler.engine.attempt import Attempt
from crawler.engine.journal.journal import Journal
from crawler.fetch.download import Part, destination, source_of, writing
from crawler.model.errors import CrawlError
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead
from crawler.store.batch import Entry
from crawler.store.facts import Facts, read_facts
from crawler.store.protocol import Catalog, Store


class Downloads:
    def __init__(self, store: Store, journal: Journal, job_id: str) -> None:
        self._store, self._journal, self._job_id = store, journal, job_id
        self._folder: Path | None = None

    async def part(self, task: Task, folder: str) -> Part:
        """Raises a ValueError if the download has no place to go."""
        spec, root = task.spec, Path(folder).expanduser()
        destination(folder, spec, {})
        if root != self._folder:
            self._journal.note(Facts(downloads=str(root.absolute())))
            await self._journal.committed()
            self._folder = root
        owner = f"{os.getpid()}.{id(task)}" if task.is_transient else task.id
        path = root / f".{self._job_id}-{owner}-{source_of(spec)[:12]}.part"
        return Part(path, lambda headers: destination(folder, spec, headers).name)

    async def name(self, attempt: Attempt) -> Dead | None:
        """Move a whole part into place. Says why not, if it cannot go there."""
        spec, part, response = attempt.task.spec, attempt.part, attempt.response
        assert part and response
        path = destination(attempt.settings.config.downloads, spec, response.headers)
        if not await self._claim(path, source_of(spec)):
            return Dead("terminal", f"{path} already holds another download of this job")
        if path.is_dir() or any(folder.is_file() for folder in path.parents):
            return Dead("terminal", f"{path} clashes with another download")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.move(path, _older(part))
            shutil.move(part.path, path)
        response.path = path
        return None

    def take_back(self, attempt: Attempt) -> None:
        """The callback has refused a download, so the file that it replaced comes back."""
        part, path = attempt.part, attempt.response and attempt.response.path
        if part and path and path != part.path:
            with writing(path):
                path.unlink(missing_ok=True)
                if _older(part).exists():
                    shutil.move(_older(part), path)

    def end(self, part: Part) -> None:
        part.remove()
        with contextlib.suppress(OSError):
            _older(part).unlink()

    async def _claim(self, path: Path, source: str) -> bool:
        name = str(path) if sys.platform == "linux" else str(path).casefold()
        ours = f"file {name} from {source}"
        self._journal.add(Entry((f"file {name}",), then=[Entry((ours,))]))
        await self._journal.committed()
        return await self._store.seen(ours)


def remove_parts(facts: Facts) -> None:
    """What a job's killed attempts have left."""
    if facts.downloads and facts.id.isalnum():
        for path in Path(facts.downloads).glob(f".{facts.id}-*.part*"):
            with contextlib.suppress(OSError):
                path.unlink()


async def remove_job(catalog: Catalog, name: str) -> None:
    """With its parts, if it can still be read."""
    facts = Facts()
    if name in await catalog.names():
        with contextlib.suppress(CrawlError):
            store = await catalog.open(name)
            try:
                facts = await read_facts(store)
            finally:
                await store.close()
    await catalog.remove(name)
    remove_parts(facts)


def _older(part: Part) -> Path:
    return part.path.with_name(f"{part.path.name}.older")
