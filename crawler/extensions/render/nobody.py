"""Under root the browser runs as the user `nobody`, who has nothing to lose and gets a sandbox."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from pathlib import Path
from typing import Any

_NOBODY = 65534
_HARMLESS = ("PATH", "LANG", "LC_", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_", "CHROME_DEVEL_SANDBOX")
_BESIDE_A_BROWSER = "icudtl.dat"


def can_reach(path: Path) -> bool:
    return all(each.stat().st_mode & stat.S_IXOTH for each in (path, *path.parents))


def hand_over(folder: Path, user_data: Path) -> dict[str, Any]:
    """Give it a home in a profile's folder, which stays root's. The result is for `Popen`."""
    (home := folder / "home").mkdir(exist_ok=True)
    for its_own in home, user_data:
        its_own.chmod(0o700)
        os.chown(its_own, _NOBODY, _NOBODY)
    folder.chmod(0o711)
    env = {name: value for name, value in os.environ.items() if name.startswith(_HARMLESS)}
    env |= {"HOME": str(home), "TMPDIR": str(home)}
    return {"user": _NOBODY, "group": _NOBODY, "extra_groups": [], "env": env, "cwd": "/"}


def reachable_program(program: str, folder: Path) -> str:
    """Playwright installs its browser under /root, so that one is linked or copied out."""
    real = Path(program).resolve()
    if can_reach(real):
        return program if can_reach(Path(program).parent) else str(real)
    (copy := folder / "browser").mkdir()
    if (real.parent / _BESIDE_A_BROWSER).exists():
        shutil.copytree(real.parent, copy, copy_function=_link_or_copy, dirs_exist_ok=True)
    else:  # a script, whose neighbours are none of the browser's business
        _link_or_copy(str(real), str(copy / real.name))
    for inner, _, _ in os.walk(copy):
        Path(inner).chmod(0o755)
    return str(copy / real.name)


def _link_or_copy(source: str, target: str) -> None:
    # A link shares its mode with the original, which we must not change.
    mode = Path(source).stat().st_mode
    if mode & stat.S_IROTH and (mode & stat.S_IXOTH or not mode & stat.S_IXUSR):
        with contextlib.suppress(OSError):  # it is on another file system
            return os.link(source, target)
    shutil.copy(source, target)
    return Path(target).chmod(0o755)
