"""What a table needs of the machine, and how to say that it is missing."""

import resource
import shutil
from pathlib import Path

MANUALS = {
    "python3.11-doc": Path("/usr/share/doc/python3.11/html"),
    "postgresql-doc-15": Path("/usr/share/doc/postgresql-doc-15/html"),
}


class Missing(Exception):
    """The table is skipped, and the others go on."""

    @classmethod
    def package(cls, what: str, package: str) -> "Missing":
        return cls(f"it needs {what}; on Debian, run: apt-get install {package}")


def program(name: str, package: str) -> str:
    # Debian keeps nginx in /usr/sbin, which is not on a user's PATH.
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise Missing.package(name, package)


def manuals() -> dict[str, Path]:
    if absent := [name for name, folder in MANUALS.items() if not (folder / "index.html").exists()]:
        raise Missing.package("the Python and PostgreSQL manuals", " ".join(absent))
    return MANUALS


def open_files(count: int) -> None:
    """Raise the limit for this process and those that it starts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count:
        raise Missing(f"it needs {count:,} open files, and `ulimit -Hn` allows {hard:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))
