"""The benchmarks still run. Their figures are not judged here."""

import subprocess
import sys
from pathlib import Path

from project import environment

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def python(*words, **options):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)


def test_a_missing_program_skips_only_its_table(tmp_path):
    words = BENCHMARKS / "run.py", "stores", "hosts", "--scale", "0.001"
    ran = python(*words, env=environment(PATH=str(tmp_path)))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "| Hosts | CPU ms a request | Peak MB |\n|---|---|---|\n| 10 | " in ran.stdout
    assert "Skipped: it needs redis-server; on Debian, run: apt-get install redis-" in ran.stdout


def test_an_unknown_table_is_refused_before_any_is_run():
    ran = python(BENCHMARKS / "run.py", "hosts", "sped")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert 'there is no table "sped"; choose from speed, ' in ran.stderr


def test_our_entrant_carries_out_a_plan(tmp_path):
    code = f"import sys; sys.path.append({str(BENCHMARKS)!r}); import conduct\n"
    ran = python("-c", code + "print(*conduct.orders('crawler').values())", cwd=tmp_path)
    assert (ran.stdout, ran.stderr) == ("0\n", "")
