"""The losses of MXNet 1.9, some of whose results differ from those of version 2."""

from typing import Any

from glueball.blocks.loss.base import other_axes
from glueball.compat.conventions.losses_and_metrics import LOSSES
from glueball.compat.gluon.layers import adapted
from glueball.pyx.array import ndarray


def _summed(self: Any, terms: ndarray, batch_axis: int) -> ndarray:
    """Summed over each sample."""
    return terms.sum(other_axes(terms, batch_axis))


def _averaged(self: Any, terms: ndarray, batch_axis: int) -> ndarray:
    """Averaged over the batch too."""
    return terms.mean()


def _as_column(self: Any, terms: ndarray, batch_axis: int) -> ndarray:
    """A column with a loss for each pair of vectors."""
    return terms.reshape(-1, 1)


_REDUCTIONS = {
    "KLDivLoss": _summed,
    "SDMLLoss": _summed,
    "PoissonNLLLoss": _averaged,
    "CosineEmbeddingLoss": _as_column,
}

for _name, _kind in LOSSES.items():
    _members: dict[str, Any] = {"__module__": __name__, "__doc__": _kind.__doc__}
    if _reduction := _REDUCTIONS.get(_name):
        _members |= {"__glueball_reduced__": _reduction, "__doc__": f"`{_name}` of MXNet 1. {_reduction.__doc__}"}
    globals()[_name] = type(_name, (adapted(_kind),), _members)
