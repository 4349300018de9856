"""Takes the `mxnet` alias out again, which no program needs to do."""

import sys

from glueball import gluon
from glueball.blocks import block
from glueball.compat.alias import finder, private_names
from glueball.compat.legacy import dialect

_BATCHERS = (gluon.data.batchify.Append, gluon.data.batchify.Pad, gluon.data.batchify.Stack)
_CHANGED = (gluon.Block, gluon.Trainer, gluon.data.DataLoader, *_BATCHERS, *private_names.ATTRIBUTES)
_BEFORE = {kind: dict(vars(kind)) for kind in _CHANGED}


def uninstall():
    """Code that has imported the alias keeps its modules."""
    for name in list(filter(finder._is_aliased, sys.modules)):
        del sys.modules[name]
    sys.meta_path.remove(finder._Refuser)
    sys.path[:] = ["".join(entry) for entry in sys.path]
    for kind, before in _BEFORE.items():
        for name, value in list(vars(kind).items()):
            if name not in before:
                delattr(kind, name)
            elif value is not before[name]:
                setattr(kind, name, before[name])
    block.OUTPUT_CHECKS.remove(dialect.require_one_kind)
    finder._installed = None
