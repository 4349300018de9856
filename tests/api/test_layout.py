import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import glueball

ROOT = Path(__file__).parents[2]
FOLDERS = ["pyx", "nd", "graph", "blocks", "compat", "api"]


def imported_folders(source):
    """Reads Cython too, so it matches text. Any name under `glueball` that is no folder belongs to api/."""
    assert not re.search(r"^\s*from\s+\.", source, re.MULTILINE), "a relative import would hide its folder"
    names = re.findall(r"^\s*(?:from|c?import)\s+glueball\b\.?(\w*)", source, re.MULTILINE)
    return {name if name in FOLDERS else "api" for name in names}


def test_the_scan_sees_each_form_of_import():
    source = (
        "import glueball.graph.passes.fusion\nfrom glueball.pyx cimport native\ndef f():\n    from glueball import np"
    )
    assert imported_folders(source) == {"graph", "pyx", "api"}


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_those_before_it(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]
    allowed = set(FOLDERS[: FOLDERS.index(folder) + 1])
    assert sources
    assert {str(path): extra for path in sources if (extra := imported_folders(path.read_text()) - allowed)} == {}


def test_every_cython_module_has_a_stub():
    assert {path.stem for path in (ROOT / "pyx").glob("*.pyx")} == {path.stem for path in (ROOT / "pyx").glob("*.pyi")}


def test_api_has_no_logic():
    for path in (ROOT / "api").rglob("*.py"):
        statements = ast.parse(path.read_text()).body
        for choice in [x for x in statements if isinstance(x, ast.If) and ast.unparse(x.test) == "TYPE_CHECKING"]:
            statements = [x for x in statements if x is not choice] + choice.body + choice.orelse
        kinds = set(map(type, statements))
        assert kinds <= {ast.Expr, ast.ImportFrom, ast.Assign, ast.AugAssign}, path


def test_importing_needs_only_numpy_and_starts_no_thread():
    program = """
import os, sys, threading, numpy
def threads():
    return len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else threading.active_count()
modules, before = set(sys.modules), threads()
import glueball
list(glueball.nd.core.on_demand.public_modules(glueball))
added = {name.partition(".")[0] for name in set(sys.modules) - modules} - sys.stdlib_module_names
print(threads() - before, *sorted(name for name in added if "cython" not in name and name != "numpy"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["0", "glueball"]


def test_the_version_is_the_distribution_s():
    assert f'version = "{glueball.__version__}"' in (ROOT / "pyproject.toml").read_text()
