"""The `glueball` command, which `python -m glueball` runs too."""

from glueball._command import COMMANDS as _COMMANDS, main, run_if_main
from glueball.compat.alias.script import add_command as _add_run

__all__ = ["main"]

_COMMANDS += [_add_run]
run_if_main(__name__)
