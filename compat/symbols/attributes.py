"""The settings of a graph's nodes, which are strings. They are parsed and never evaluated."""

import re
from typing import Any

_WORDS = {"None": None, "True": True, "true": True, "False": False, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,19}L?")
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|inf|nan)")
_LONGEST = 1 << 12


def _single(text: str) -> Any:
    text = text.strip()
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text.removesuffix("L"))
    return float(text) if len(text) < 64 and _FLOAT.fullmatch(text) else text


def parsed(text: str) -> Any:
    """None, a bool, a number, a tuple of those, or else the text itself."""
    stripped = text.strip()
    if len(text) > _LONGEST or stripped[:1] + stripped[-1:] not in ("()", "[]"):
        return _single(text)
    items = tuple(_single(item) for item in stripped[1:-1].split(",") if item.strip())
    return text if any(isinstance(item, str) for item in items) else items
