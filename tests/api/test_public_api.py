"""The public API is pinned in public_api.txt. After adding to it, run this file to write that again."""

import importlib
import inspect
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
API = ROOT / "api"
PINNED = Path(__file__).with_name("public_api.txt")


def public_modules():
    paths = [path.relative_to(API).with_suffix("") for path in API.rglob("*.py")]
    names = [".".join(["glueball", *path.parts]).removesuffix(".__init__") for path in paths]
    return [importlib.import_module(name) for name in sorted([*names, "glueball.compat"]) if "._" not in name]


class _Default:
    """Shows a default value without its address."""

    def __init__(self, value):
        self._text = getattr(value, "__name__", None) or re.sub(r"^<.* at 0x.*>$", "...", repr(value))

    def __repr__(self):
        return self._text


def signature(value):
    """Without annotations, which are for type checkers. Empty where Python knows none."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    shown = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else _Default(each.default)
        )
        for each in parameters
        if each.name != "self"
    ]
    return str(inspect.Signature(shown))


def members(owner, public):
    """The methods and properties that it has not got from a class which is listed itself."""
    listed = {base for parent in owner.__mro__[1:] if id(parent) in public for base in parent.__mro__}
    own = [base for base in owner.__mro__ if base not in listed and base.__module__.startswith("glueball")]
    found = {name: value for base in reversed(own) for name, value in vars(base).items() if not name.startswith("_")}
    return sorted(name for name, value in found.items() if callable(value) or hasattr(value, "__get__"))


def entries(module):
    """Each public name with its value, and after a class its members."""
    public = {id(getattr(each, name)) for each in public_modules() for name in each.__all__}
    for name in sorted(module.__all__):
        yield name, (value := getattr(module, name))
        if inspect.isclass(value):
            yield from ((f"{name}.{member}", getattr(value, member)) for member in members(value, public))


ENTRIES = {f"{module.__name__}.{name}": value for module in public_modules() for name, value in entries(module)}


def lines():
    """NumPy's own objects have the signatures of its version."""
    return [
        name + (signature(value) if "numpy" not in (getattr(value, "__module__", None) or "") else "")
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


def test_the_reference_has_every_public_module():
    pages = "".join(path.read_text() for path in (ROOT / "docs/reference").glob("*.md"))
    assert sorted(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) == [module.__name__ for module in public_modules()]


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n")
