"""Imports a spider's file as part of its package, so that relative imports work."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from crawler.cli.loading.porting import spellings_in
from crawler.extensions.scrapy.signs import missing_extra, project_folder
from crawler.model.errors import UsageError, one_line
from crawler.spider.base import PortingError

FOLDER = Path("spiders")
# For a folder that has no name of its own to import. Jobs name classes by their modules.
_STAND_IN = "crawl_spiders"


def import_file(path: Path) -> ModuleType:
    try:
        if path.is_symlink() and _is_package(path.resolve().parent):
            return _import(path.resolve())
        return _import(Path(os.path.abspath(path)))  # noqa: PTH100 - spiders/ may be a link
    except PortingError as error:
        found = spellings_in(path)
        inherited = [one for one in str(error).split("\n") if not any(one in x for x in found)]
        raise UsageError("\n".join(f"{path}: {one}" for one in inherited + found)) from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "scrapy":
            raise missing_extra() from None
        hint = _relative_import_hint(path, error)
        raise UsageError(f"cannot import {path}: {one_line(error)}{hint}") from error


def _relative_import_hint(path: Path, error: BaseException) -> str:
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    if name and ((path.parent / f"{name}.py").is_file() or (path.parent / name).is_dir()):
        return f"; it is beside this file, so import it relatively: `from . import {name}`"
    return ""


def _import(path: Path) -> ModuleType:
    root = _top_package(path.parent)
    # At the end of the path, so that a spider called `email.py` hides nothing.
    for place in map(str, [root.parent if root else path.resolve().parent, Path.cwd()]):
        if place not in sys.path:
            sys.path.append(place)
    if root and root.name == FOLDER.name:
        top = _mount(root, root.name)  # even if the path has another folder of that name
    else:
        top = root.name if root and _has_own_name(root) else _mount(root or path.parent)
    package = ".".join([top, *path.parent.relative_to(root or path.parent).parts])
    if any("." in part for part in path.parent.relative_to(root or path.parent).parts):
        package = _mount(path.parent, package.replace(".", "_"))
    parent = _module(package)
    if path.stem == "__init__":
        return parent
    if "." not in path.stem and not path.with_suffix("").is_dir():
        return _module(f"{package}.{path.stem}")
    name = f"{package}.{path.name.replace('.', '_')}"  # its own name would lead elsewhere
    return sys.modules.get(name) or _execute(importlib.util.spec_from_file_location(name, path))


def _module(name: str) -> ModuleType:
    __import__(name)  # unlike import_module, it leaves no frame of its own in a traceback
    return sys.modules[name]


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _top_package(folder: Path) -> Path | None:
    here = Path.cwd()
    if _is_package(here) and _is_package(folder) and project_folder() not in (None, here):
        # We are inside a Scrapy project's package, whose spiders import from above.
        return next(one for one in (folder, *folder.parents) if not _is_package(one.parent))
    if folder.is_relative_to(here / FOLDER):
        return here / FOLDER
    # A project may itself lie somewhere in a folder of that name.
    outside = [here, *here.parents] if FOLDER.is_dir() else []
    named = (one for one in (folder, *folder.parents) if one.name == FOLDER.name)
    root = next((one for one in named if one not in outside), None)
    root = root or (folder if _is_package(folder) else None)
    while root and root.parent not in (root, here) and _is_package(root.parent):
        root = root.parent
    return root


def _has_own_name(root: Path) -> bool:
    spec = None if "." in root.name else importlib.util.find_spec(root.name)
    places = list(spec.submodule_search_locations or ()) if spec else []
    return bool(places) and Path(places[0]).resolve() == root.resolve()


def _mount(folder: Path, name: str = _STAND_IN) -> str:
    """Make a folder a package of this name, or of the next that is free."""
    while name in sys.modules:
        if str(folder) in getattr(sys.modules[name], "__path__", ()):
            return name
        name += "_"
    if _is_package(folder):
        _execute(importlib.util.spec_from_file_location(name, folder / "__init__.py"))
    else:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return name


def _execute(spec: ModuleSpec | None) -> ModuleType:
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module
