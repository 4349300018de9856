"""How a function is compiled, and what is said when it cannot be."""

import sys
import warnings
from pathlib import Path
from typing import NamedTuple


class HybridizeError(RuntimeError):
    """A block cannot run as a graph although `strict=True` asks for one, or `check=True` has found a difference."""


class HybridizeWarning(UserWarning):
    """A hybridized block gives the right results, but more slowly than it could."""


class Options(NamedTuple):
    strict: bool = False
    check: bool = False
    exact: bool = False
    save_graphs: Path | None = None


def warn_caller(message: str) -> None:
    """Points at the user's line, however many blocks lie between."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).partition(".")[0] == "glueball":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, HybridizeWarning, stacklevel=level)
