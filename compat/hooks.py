"""Teaches the folders below MXNet's files. Each reader is imported when it is first needed."""

from collections.abc import Callable
from typing import Any

from glueball.blocks.readers import IMPORTERS, KEY_TRANSLATORS
from glueball.graph.guards import purity
from glueball.nd.core.on_demand import imported
from glueball.nd.readers import OTHER_FORMATS, Format


def _lazy(module: str, name: str) -> Callable[..., Any]:
    return lambda *args: getattr(imported(f"glueball.compat.{module}"), name)(*args)


def register() -> None:
    opening = (0x112).to_bytes(16, "little")
    OTHER_FORMATS.append(
        Format("MXNet's binary list", lambda x: x.startswith(opening), _lazy("files.array_list", "scan"))
    )
    KEY_TRANSLATORS.append(_lazy("files.keys", "translated"))
    IMPORTERS.append(_lazy("symbols.block", "imported"))
    purity.AMBIENT_MODULES.add("glueball.compat.legacy.dialect")
    purity.LAYER_MODULES += ["glueball.compat.conventions.", "glueball.compat.gluon.", "glueball.compat.symbols.block"]
