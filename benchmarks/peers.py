"""The other crawlers' virtual environment. In ours, they could change what we run on."""

import os
import re
import subprocess
import sys
from pathlib import Path

from needs import Missing

_PINS = Path(__file__).resolve().with_name("peers.txt")
_VENV = Path(os.environ.get("PEERS_VENV") or _PINS.parents[1] / ".venv/peers").absolute()


def python() -> Path:
    """Installs them on first need, and again when peers.txt has changed."""
    program, installed = _VENV / "bin/python", _VENV / _PINS.name
    if not installed.exists() or installed.read_text() != _PINS.read_text():
        print(f"Installing the peers into {_VENV}", file=sys.stderr)
        pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", str(_PINS)]
        for words in [sys.executable, "-m", "venv", str(_VENV)], [str(program), *pip]:
            if subprocess.run(words, stdout=sys.stderr).returncode:
                raise Missing(f"it needs the peers, and this failed: {' '.join(words)}")
        installed.write_text(_PINS.read_text())
    return program


def versions() -> dict[str, str]:
    return dict(re.findall(r"^([\w-]+)\S*==(\S+)", _PINS.read_text(), re.MULTILINE))
