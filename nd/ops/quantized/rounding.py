"""Rounds a matrix of floats to the integers and scales of `matrices.py`, from its values alone."""

from glueball.backends.dtypes import FLOAT32, UINT8, bfloat16
from glueball.nd.ops.primitives.elementwise import clip, rint, square, where
from glueball.nd.ops.primitives.filling import empty
from glueball.nd.ops.quantized.matrices import PANEL, SPAN, Matrix, padded
from glueball.pyx.array import ndarray

_PIECE = 1 << 17  # elements at a time, so that the temporaries stay in the cache
# Where a group's extreme is tried among the numbers from -8 to 7. Beyond -8 it is clipped, for finer steps.
_EXTREMES = (-8, -7, -9)


def _nonzero(divisor: ndarray) -> ndarray:
    return where(divisor == 0, 1, divisor)


def _as_bytes(weights: ndarray) -> tuple[ndarray, ndarray]:
    scales = abs(weights).max(1, keepdims=True) / 127
    return clip(rint(weights / _nonzero(scales)), -127, 127) + 128, scales


def _as_nibbles(weights: ndarray) -> tuple[ndarray, ndarray]:
    """Each group gets the scale with the least squared error among a few, each fitted to its own integers."""
    # With the groups along the last axis, every step works on whole vectors.
    groups = weights.reshape(-1, SPAN).T.copy()
    lowest, highest = groups.min(0), groups.max(0)
    extreme = where(highest > -lowest, highest, lowest)
    unit = groups / _nonzero(extreme)  # whose squares neither overflow nor vanish
    best = explained = extreme * 0
    for place in _EXTREMES:
        whole = clip(rint(unit * place), -8, 7)
        agreement = (whole * unit).sum(0)
        fitted = agreement / _nonzero(square(whole).sum(0))
        is_better = fitted * agreement > explained
        best, explained = where(is_better, fitted, best), where(is_better, fitted * agreement, explained)
    scales = (best * extreme).astype(bfloat16())
    whole = clip(rint(groups / _nonzero(scales.astype(FLOAT32))), -8, 7) + 8
    return (whole[: SPAN // 2] + 16 * whole[SPAN // 2 :]).T, scales


def quantized(weights: ndarray, bits: int) -> tuple[ndarray, ndarray]:
    """The values and the scales. The weights must be finite as float32."""
    matrix = Matrix(weights.shape[0], weights.shape[1], bits)
    values = empty(matrix.values_shape, UINT8, device=weights.device)
    scales = empty(matrix.scales_shape, matrix.scales_dtype, device=weights.device)
    step = max(1, _PIECE // (PANEL * matrix.columns))
    for panel in range(0, matrix.panels, step):
        piece = weights[panel * PANEL : (panel + step) * PANEL].astype(FLOAT32, copy=False)
        piece = padded(padded(piece, 0, PANEL), 1, SPAN)
        own_values, own_scales = _as_bytes(piece) if bits == 8 else _as_nibbles(piece)
        count = len(piece) // PANEL
        values[panel : panel + step] = own_values.astype(UINT8).reshape(count, PANEL, -1, 4).swapaxes(1, 2)
        scales[panel : panel + step] = own_scales.reshape(count, PANEL, -1).swapaxes(1, 2)
    return values, scales
