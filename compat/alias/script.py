"""`glueball run`."""

import argparse
import runpy
import sys
from pathlib import Path
from typing import Any

from glueball.compat import install


def _run(options: argparse.Namespace) -> None:
    if not options.script.is_file():
        raise SystemExit(f"glueball: there is no script {options.script}")
    sys.argv = [str(options.script), *options.arguments]
    sys.path[0] = str(options.script.resolve().parent)
    install(options.mxnet)
    runpy.run_path(str(options.script), run_name="__main__")


def add_command(commands: Any) -> None:
    run = commands.add_parser("run", help="run a script in which `import mxnet` gives Glueball")
    run.add_argument("--mxnet", choices=("1.9", "2.0"), default="1.9", help="whose names and defaults it gets")
    run.add_argument("script", type=Path)
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    run.set_defaults(hand_over=_run)
