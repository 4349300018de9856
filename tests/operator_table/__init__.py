"""Every operator, as entries that tests/nd/ops/test_operators.py checks. A new operator needs one entry."""

import importlib
import pkgutil

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
ENTRIES = [entry for module in _MODULES for entry in getattr(module, "ENTRIES", ())]
REFUSALS = [refusal for module in _MODULES for refusal in getattr(module, "REFUSALS", ())]
# Public functions that the table cannot check, such as those that give no array. Other tests cover them.
TESTED_ELSEWHERE = [function for module in _MODULES for function in getattr(module, "TESTED_ELSEWHERE", ())]
