"""Finds the user's line for a message."""

import sys
from types import FrameType


def user_line() -> str:
    """'file:line' of the innermost frame outside Glueball."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("glueball."):
        frame = frame.f_back
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"
