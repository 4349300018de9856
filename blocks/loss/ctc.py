"""The loss for sequences whose alignment with their labels is not known."""

from glueball.backends.dtypes import FLOAT64, computing
from glueball.blocks.loss.base import Loss, loss_dtype, other_axes, per_sample, real_pair
from glueball.blocks.loss.classification import times
from glueball.blocks.loss.weights import aligned
from glueball.nd.core.asarray import as_arrays
from glueball.nd.core.modes import sized_by_values
from glueball.nd.ops.nn.ctc import ctc_losses, require_layouts
from glueball.nd.ops.primitives.elementwise import floor, isfinite, where
from glueball.pyx.array import ndarray


class CTCLoss(Loss):
    """Minus the log-probability of each label sequence, over all its alignments with the steps of `pred`.

    `pred` holds logits, and its last class is the blank. Labels are padded with -1, or cut by
    `label_lengths`. A sequence that has no alignment, being too long, gets an infinite loss and no gradient.
    """

    def __init__(self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise ValueError(
                f"CTCLoss: layout must be 'NTC' or 'TNC' and label_layout 'NT' or 'TN', not {layout!r} and "
                f"{label_layout!r}"
            )
        super().__init__(weight, 0)
        self.__layouts = layout, label_layout

    def forward(
        self,
        pred: ndarray,
        label: ndarray,
        pred_lengths: ndarray | None = None,
        label_lengths: ndarray | None = None,
        sample_weight: ndarray | None = None,
    ) -> ndarray:
        pred, label = real_pair(pred, label)
        arrays = pred.astype(computing(pred.dtype), copy=False), label, pred_lengths, label_lengths, sample_weight
        # As one step of a graph, because unrolling the loop for each number of steps would cost more than it saves.
        losses = sized_by_values(_weighted_losses, *arrays, *self.__layouts)
        return per_sample(self, losses, loss_dtype(pred.dtype, label))


def _weighted_losses(
    pred: ndarray,
    label: ndarray,
    pred_lengths: ndarray | None,
    label_lengths: ndarray | None,
    weights: ndarray | None,
    layout: str,
    label_layout: str,
) -> ndarray:
    rest = pred_lengths, label_lengths, "CTCLoss", layout, label_layout, False
    if weights is None:
        return ctc_losses(pred, label, *rest)
    require_layouts("CTCLoss", pred, label, layout, label_layout)
    batch_axis = layout.index("N")
    weights, pred = as_arrays(weights, pred)
    weights = aligned(weights, pred, other_axes(pred, batch_axis), batch_axis)
    pred = where((weights == 0) & ~isfinite(pred.detach().max(2, keepdims=True)), 0, pred)
    weights = weights.reshape(-1)
    rows = (label if label_layout == "NT" else label.T).astype(FLOAT64)
    is_known = (rows >= -1) & (rows < pred.shape[2] - 1) & (floor(rows) == rows)
    rows = where((weights[:, None] == 0) & ~is_known.all(1, keepdims=True), 0, rows)
    return times(weights, ctc_losses(pred, rows if label_layout == "NT" else rows.T, *rest))
