"""Teaches the folders below MXNet's files. Each reader is imported when it is first needed."""

import importlib
from collections.abc import Callable
from typing import Any

from glueball.blocks import checkpoint, symbol_block
from glueball.graph import source
from glueball.nd.files import FORMATS, Format


def _lazy(module: str, name: str) -> Callable[..., Any]:
    return lambda *args: getattr(importlib.import_module(f"glueball.compat.{module}"), name)(*args)


def register() -> None:
    opening = (0x112).to_bytes(16, "little")
    FORMATS.insert(0, Format("MXNet's binary list", lambda x: x.startswith(opening), _lazy("files.array_list", "scan")))
    checkpoint.KEY_TRANSLATORS.append(_lazy("files.keys", "translated"))
    symbol_block.IMPORTERS.append(_lazy("symbols.block", "imported"))
    source.LAYER_PACKAGES += ["glueball.compat.gluon.", "glueball.compat.symbols.block"]
