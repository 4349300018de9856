"""What a piece of code names, and whose it is."""

import dis
import functools
import re
import sys
import types
from typing import NamedTuple

# The starts of the names of Glueball's own modules whose objects hold a model's state. A higher folder may add more.
LAYER_PACKAGES = ["glueball.blocks."]


class Named(NamedTuple):
    names: frozenset[str]
    globals: frozenset[str]


@functools.lru_cache(4096)
def named_by(code: types.CodeType) -> Named:
    inner = [named_by(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    texts = [constant for constant in code.co_consts if isinstance(constant, str)]
    strings = [text for text in texts if text.isidentifier()]
    strings += [name for text in texts for field in re.findall(r"{(\w*\.[\w.]+)", text) for name in field.split(".")]
    steps = list(dis.get_instructions(code))
    loaded = [step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    if any(step.opname == "MATCH_CLASS" for step in steps):  # which reads attributes by position
        strings.append("getattr")
    return Named(
        frozenset(code.co_names).union(strings, *(each.names for each in inner)),
        frozenset(loaded).union(*(each.globals for each in inner)),
    )


def is_ours(module: str) -> bool:
    return str(module).partition(".")[0] == "glueball"


def is_layer_code(module: str) -> bool:
    return str(module).startswith(tuple(LAYER_PACKAGES))


@functools.cache
def origin_of(package: str) -> str:
    path = str(getattr(sys.modules.get(package), "__file__", None))
    if "site-packages" in path or "dist-packages" in path:
        return "user" if package == "__main__" else "installed"
    is_pythons = package in sys.stdlib_module_names and (path == "None" or path.startswith(sys.base_prefix))
    return "python" if is_pythons else "user"
