"""Installs Glueball outside the checkout, from a wheel that is built from the sdist and from a git URL.

`PYTHONS` names the interpreters. The git URL gives the last commit.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OLDEST_NUMPY = {"3.11": "2.0.0", "3.12": "2.0.0", "3.13": "2.1.0"}  # the first with a wheel for that Python
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run("git", "clone", ROOT, "clone", cwd=folder)
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, "clone", cwd=folder)
    return next(folder.glob("*.tar.gz"))


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("interpreter", os.environ.get("PYTHONS", sys.executable).split())
def test_the_readme_s_example_runs(interpreter, source, sdist, tmp_path):
    run(interpreter, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    pip, start = [python, "-m", "pip"], time.monotonic()
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-cache-dir", sdist, cwd=tmp_path)
    run(*pip, "install", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"), cwd=tmp_path)
    (package,) = tmp_path.glob("venv/lib/*/site-packages/glueball")
    megabytes = sum(path.stat().st_size for path in package.rglob("*") if path.is_file()) / 1e6
    print(f"\n{package.parts[-3]}, {source}: {time.monotonic() - start:.0f} s, {megabytes:.1f} MB")
    assert megabytes < 25

    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    for numpy in ("numpy", f"numpy=={OLDEST_NUMPY[package.parts[-3].removeprefix('python')]}"):
        run(*pip, "install", numpy, cwd=tmp_path)
        assert run(python, "-W", "error", "-c", example, cwd=tmp_path).split() == re.findall(r"\)  # (.*)", example)
        assert "glueball" in run(tmp_path / "venv/bin/glueball", "info", cwd=tmp_path).lower()
        print(run(python, "-c", "import numpy; print('NumPy', numpy.__version__, end='')", cwd=tmp_path))
