"""Importing this fills the table of MXNet's operators."""

import importlib
import pkgutil

from glueball.compat.operators.table import OPERATORS, LegacyOperator, operator_named

__all__ = ["OPERATORS", "LegacyOperator", "operator_named"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
