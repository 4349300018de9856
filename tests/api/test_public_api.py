"""The public API is pinned in public_api.txt. After adding to it, run this file to write that again."""

import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs/hooks/reference.py")))
PINNED = Path(__file__).with_name("public_api.txt")
ENTRIES = {
    f"{module.__name__}.{name}": value
    for module in reference.public_modules()
    for name, value in reference.entries(module)
}


def lines():
    """NumPy's own objects have the signatures of its version."""
    return [
        name + (reference.signature(value) if "numpy" not in (getattr(value, "__module__", None) or "") else "")
        for name, value in ENTRIES.items()
    ]


def test_the_api_is_as_pinned():
    pinned, present = set(PINNED.read_text().splitlines()), set(lines())
    assert sorted(pinned - present) == [], "programs may use these; a new argument needs a default and comes last"
    assert sorted(present - pinned) == [], "these would be public for good"


def test_every_function_class_method_and_property_is_documented():
    documentable = {name: x for name, x in ENTRIES.items() if callable(x) or hasattr(x, "__get__")}
    assert len(documentable) > 1500
    assert [name for name, value in documentable.items() if not inspect.getdoc(value)] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n")
