import re
import sys
from pathlib import Path

import numpy
import pytest

from alias_removal import uninstall
from example_runs import train_cnn
from glueball.nd.core.operator import OPERATORS

ROOT = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if PYTHON_BLOCK.search(page.read_text())
]


def test_the_demo_learns_digits_and_both_modes_follow_one_curve(tmp_path):
    hybridized, imperative = train_cnn("--output", tmp_path / "net.npz"), train_cnn("--no-hybridize")
    assert hybridized.accuracy >= 97
    assert len(hybridized.losses) == 15
    assert train_cnn("--exact") == imperative
    assert hybridized.losses[:3] == pytest.approx(imperative.losses[:3], abs=2e-3)  # before Winograd's rounding grows
    with numpy.load(tmp_path / "net.npz") as saved:
        assert saved["layers.0.weight"].shape == (32, 1, 3, 3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    """A page's blocks run in one namespace. A comment after `print(...)` is the line that it prints."""
    monkeypatch.chdir(tmp_path)
    known = set(OPERATORS)
    source = "\n".join(PYTHON_BLOCK.findall(page.read_text()))
    try:
        exec(compile(source, page.name, "exec"), {"__name__": "example"})
    finally:
        for name in set(OPERATORS) - known:
            del OPERATORS[name]
        if "mxnet" in sys.modules:
            uninstall()
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", source, re.MULTILINE)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised
