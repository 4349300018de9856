"""A MkDocs hook that writes the API reference from the built package, whose functions are made at import."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

API = Path(__file__).parents[2] / "api"


def public_modules() -> list[ModuleType]:
    paths = [path.relative_to(API).with_suffix("") for path in API.rglob("*.py")]
    names = [".".join(["glueball", *path.parts]).removesuffix(".__init__") for path in paths]
    return [importlib.import_module(name) for name in sorted([*names, "glueball.compat"]) if "._" not in name]


class _Default:
    """Shows a default value without its address."""

    def __init__(self, value: Any) -> None:
        self._text = getattr(value, "__name__", None) or re.sub(r"^<.* at 0x.*>$", "...", repr(value))

    def __repr__(self) -> str:
        return self._text


def signature(value: Any) -> str:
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


def members(owner: type, public: set[int]) -> list[str]:
    """The methods and properties that it has not got from a class which is listed itself."""
    listed = {base for parent in owner.__mro__[1:] if id(parent) in public for base in parent.__mro__}
    own = [base for base in owner.__mro__ if base not in listed and base.__module__.startswith("glueball")]
    found = {name: value for base in reversed(own) for name, value in vars(base).items() if not name.startswith("_")}
    return sorted(name for name, value in found.items() if callable(value) or hasattr(value, "__get__"))


def entries(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Each public name with its value, and after a class its members."""
    public = {id(getattr(each, name)) for each in public_modules() for name in each.__all__}
    for name in sorted(module.__all__):
        yield name, (value := getattr(module, name))
        if inspect.isclass(value):
            yield from ((f"{name}.{member}", getattr(value, member)) for member in members(value, public))


def _page(module: ModuleType) -> str:
    parts = [f"# `{module.__name__}`", inspect.getdoc(module) or ""]
    for name, value in entries(module):
        parts.append(f"{'###' if '.' in name else '##'} `{name}`")
        if shown := signature(value):
            parts.append(f"```\n{name.rpartition('.')[2]}{shown}\n```")
        if inspect.ismodule(value):
            parts.append(f"The module `{value.__name__}`.")
        else:
            parts.append(inspect.getdoc(value) or "" if callable(value) or "." in name else f"`{value!r}`")
    return "\n\n".join(parts)


def on_config(config: Any) -> None:
    config.nav.append({"API reference": [{x.__name__: f"reference/{x.__name__}.md"} for x in public_modules()]})


def on_files(files: Any, config: Any) -> None:
    from mkdocs.structure.files import File

    for module in public_modules():
        files.append(File.generated(config, f"reference/{module.__name__}.md", content=_page(module)))
