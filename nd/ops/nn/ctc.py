"""Connectionist temporal classification (Graves et al., 2006)."""

import math

from glueball.backends.dtypes import FLOAT64, INT64, computing
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import broadcast_to
from glueball.nd.core.writes import into
from glueball.nd.ops.indexing.selecting import take_along_axis
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.math.exponents import logaddexp
from glueball.nd.ops.nn.sequences import as_lengths, given_lengths, is_before, within_steps
from glueball.nd.ops.nn.softmax import log_softmax
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import floor, maximum, where
from glueball.nd.ops.primitives.filling import arange, full
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

# Stands for the logarithm of 0, since differences of infinities would make gradients NaN.
_NEVER = -1e30


@operation
def ctc_loss(
    data: ArrayLike,
    label: ArrayLike,
    data_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
    out: ndarray | None = None,
) -> ndarray:
    """`gluon.loss.CTCLoss` of logits (steps, batch, classes) and labels (batch, length).

    If the blank is the 'first' class, labels count from 1 and are padded with 0. If it is the 'last', they count from 0
    and are padded with -1. Lengths count only with their `use_` flag.
    """
    if blank_label not in ("first", "last"):
        raise ValueError(f"ctc_loss: blank_label must be 'first' or 'last', not {blank_label!r}")
    data, label = as_arrays(data, label)
    common_float("ctc_loss", data=data)
    lengths = (
        given_lengths("ctc_loss", data_lengths, "use_data_lengths", use_data_lengths),
        given_lengths("ctc_loss", label_lengths, "use_label_lengths", use_label_lengths),
    )
    return into(
        out, sized_by_values(ctc_losses, data, label, *lengths, "ctc_loss", "TNC", "NT", blank_label == "first")
    )


def require_layouts(name: str, pred: ndarray, label: ndarray, layout: str, label_layout: str) -> None:
    if (pred.ndim, label.ndim) != (3, 2) or pred.shape[layout.index("N")] != label.shape[label_layout.index("N")]:
        raise ValueError(
            f"{name}: logits of shape {pred.shape} and labels of shape {label.shape} do not fit the layouts "
            f"{layout!r} and {label_layout!r}"
        )


def ctc_losses(
    pred: ndarray,
    label: ndarray,
    pred_lengths: ArrayLike | None,
    label_lengths: ArrayLike | None,
    name: str,
    layout: str,
    label_layout: str,
    blank_is_first: bool,
) -> ndarray:
    require_layouts(name, pred, label, layout, label_layout)
    logits = pred if layout == "TNC" else pred.swapaxes(0, 1)
    label = label if label_layout == "NT" else label.T
    (steps, batch, classes), device = logits.shape, pred.device
    if not classes:
        raise ValueError(f"{name}: logits of shape {pred.shape} lack even the blank class")
    counted = full(batch, steps, INT64, device=device) if pred_lengths is None else pred_lengths
    pred_lengths = _lengths(f"{name}'s {'pred' if name == 'CTCLoss' else 'data'}_lengths", counted, batch, steps, pred)
    blank, padding = (0, 0) if blank_is_first else (classes - 1, -1)
    counted = (label.astype(FLOAT64) != padding).sum(1) if label_lengths is None else label_lengths
    label_lengths = _lengths(f"{name}'s label_lengths", counted, batch, label.shape[1], pred)[:, None]
    symbols = _with_blanks(name, label, label_lengths, classes, blank, padding)

    # Padding, and one further step, lead every finished alignment to the last blank and keep it there.
    is_given = is_before(pred_lengths[None, :, None], steps, 0)
    logs = log_softmax(where(is_given, logits.astype(computing(pred.dtype), copy=False), 0))
    emitted = maximum(take_along_axis(logs, symbols[None], 2).astype(FLOAT64), _NEVER)
    ending = _log_of(arange(symbols.shape[1], dtype=INT64, device=device) == 2 * label_lengths)
    totals = _path_sums([*where(is_given, emitted, ending), ending], symbols)
    total = take_along_axis(totals, 2 * label_lengths, 1).squeeze(1)
    return where(total < _NEVER / 2, math.inf, 0 - total).astype(pred.dtype)


def _lengths(name: str, given: ArrayLike, batch: int, most: int, like: ndarray) -> ndarray:
    return within_steps(name, as_lengths(name, given, (batch,), like), 0, most)


def _log_of(is_possible: ndarray) -> ndarray:
    return (1 - is_possible.astype(FLOAT64)) * _NEVER


def _with_blanks(name: str, label: ndarray, lengths: ndarray, classes: int, blank: int, padding: int) -> ndarray:
    """The states that an alignment passes through: a blank before each label and after the last."""
    is_given, exact = is_before(lengths, label.shape[1], 1), label.detach().astype(FLOAT64)
    least, most = padding + 1, padding + classes - 1
    rule = f"a class from {least} to {most}; {blank} is the blank, and {padding} pads the end"
    is_bad = is_given & ((exact < least) | (exact > most) | (floor(exact) != exact))
    exact = checked(exact, is_bad, f"{name}: label {{:g}} is not {rule}", IndexError)
    symbols = full((len(label), 2 * label.shape[1] + 1), blank, INT64, device=label.device)
    symbols[:, 1::2] = where(is_given, exact, blank)
    return symbols


def _path_sums(emissions: list[ndarray], symbols: ndarray) -> ndarray:
    """For each state, the logarithm of the summed probability of the paths that end in it.

    It is float64, since these grow with every step, while the gradient depends on their differences.
    """
    batch, states = symbols.shape
    outside = full((batch, 2), _NEVER, FLOAT64, device=symbols.device)
    # A path may leap a blank, unless that parts equal labels. Blanks equal one another, so no label is leapt.
    leap = _log_of(symbols != concatenate([symbols[:, :2], symbols], 1)[:, :states])
    sums = broadcast_to(_log_of(arange(states, dtype=INT64, device=symbols.device) == 0), symbols.shape)
    for emitted in emissions:
        shifted = concatenate([outside, sums], 1)
        sums = logaddexp(logaddexp(sums, shifted[:, 1:-1]), shifted[:, :-2] + leap) + emitted
    return sums
