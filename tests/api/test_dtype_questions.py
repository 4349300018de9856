"""NumPy does not know that bfloat16 is a float, so the source must put such questions to `backends/dtypes.py`."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ["backends", "nd", "graph", "formats", "blocks", "train", "models", "compat", "api"]
REMEDIES = {
    "finfo": "finfo",
    "can_cast": "can_cast",
    "result_type": "promote or numpy_promotion",
    "promote_types": "promote or numpy_promotion",
}
# It cheaply passes over the many files that have nothing to parse for.
SUSPECT = re.compile(rf"""\.kind\b(?! is | (==|!=|in|not in) "[biuc]+")|ml_dtypes|numpy\.({"|".join(REMEDIES)})\b""")


def letters_beside(parent):
    """Those that a `kind` is compared with, as in `kind in "iu"`."""
    others = parent.comparators if isinstance(parent, ast.Compare) else []
    return next((x.value for x in others if isinstance(x, ast.Constant) and isinstance(x.value, str)), None)


def mistakes_in(source):
    tree = ast.parse(source)
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom) and "ml_dtypes" in ast.unparse(statement):
            yield statement.lineno, "ml_dtypes is slow to import, so do that in the function that needs it"
    for parent in ast.walk(tree):
        for node in (x for x in ast.iter_child_nodes(parent) if isinstance(x, ast.Attribute)):
            if node.attr in REMEDIES and ast.unparse(node.value) == "numpy":
                yield node.lineno, f"use {REMEDIES[node.attr]}"
            if node.attr != "kind":
                continue
            if (letters := letters_beside(parent)) is None:
                is_wrong = ast.unparse(node.value).endswith("dtype")
            else:
                is_wrong = set(letters) <= set("biufcOV") and bool(set(letters) & set("fV"))
            if is_wrong:
                yield node.lineno, "use is_float, is_inexact, is_numeric or dtype_kind"


def test_the_source_asks_numpy_nothing_that_it_gets_wrong_for_bfloat16():
    paths = {path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")} - {ROOT / "backends/dtypes.py"}
    sources = {path.relative_to(ROOT): source for path in paths if SUSPECT.search(source := path.read_text())}
    assert [f"{path}:{line}: {remedy}" for path in sorted(sources) for line, remedy in mistakes_in(sources[path])] == []


@pytest.mark.parametrize(
    ("source", "is_wrong"),
    [
        ("x.dtype.kind == 'f'", True),
        ("wanted.kind not in 'biufc'", True),
        ("table[x.dtype.kind]", True),
        ("a.dtype.kind == b.dtype.kind", True),
        ("numpy.finfo(dtype)", True),
        ("from ml_dtypes import bfloat16", True),
        ("x.dtype.kind in 'iu' or attrs.kind == 'rfft' or node.kind is Kind.VIEW", False),
    ],
)
def test_mistakes_are_found(source, is_wrong):
    assert any(mistakes_in(source)) == is_wrong
    assert SUSPECT.search(source.replace("'", '"')) or not is_wrong
