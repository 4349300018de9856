"""The `glueball` command, which `python -m glueball` runs too."""

from glueball._command import main, run_if_main

__all__ = ["main"]

run_if_main(__name__)
