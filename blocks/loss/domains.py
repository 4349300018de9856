"""The values that a loss's predictions and labels may have."""

from collections.abc import Callable
from typing import NamedTuple

from glueball.nd.core.value_checks import checked
from glueball.nd.ops.primitives.elementwise import isfinite
from glueball.pyx.array import ndarray

_ROUNDING = 1e-3  # how far arithmetic in float16 may carry a value over its bound


class Domain(NamedTuple):
    """Predictions may always be NaN, since a loss scaler has to see an overflow through to the gradients."""

    excludes: Callable[[ndarray], ndarray] | None
    complaint: str = ""
    example: float = 0

    def checked(self, x: ndarray) -> ndarray:
        return x if self.excludes is None else checked(x, self.excludes(x.detach()), self.complaint)

    def is_unfit(self, x: ndarray) -> ndarray:
        return ~isfinite(x) if self.excludes is None else ~isfinite(x) | self.excludes(x)


def _is_no_share(x: ndarray) -> ndarray:
    return (x < -_ROUNDING) | (x > 1 + _ROUNDING)


ANY = Domain(None)

PROBABILITIES = Domain(
    lambda x: (x < 0) | (x > 1), "prediction {} is no probability; for raw scores, leave out from_sigmoid=True"
)
LOG_PROBABILITIES = Domain(
    lambda x: x > _ROUNDING,
    "prediction {} is no log-probability; for raw scores pass from_logits=False, and of probabilities take the log",
)
RATES = Domain(lambda x: x < 0, "prediction {} is no rate; for the logarithm of one, pass from_logits=True", 1)

SIGNS = Domain(lambda y: abs(y) != 1, "label {} is neither -1 nor 1; for labels of 0 and 1, pass 2 * label - 1", 1)
BINARY = Domain(_is_no_share, "label {} is not from 0 to 1; scale the labels, or give padding a sample_weight of 0")
DISTRIBUTIONS = Domain(lambda y: y < 0, "label {} is negative; labels are probabilities, not scores or logarithms")
COUNTS = Domain(lambda y: y < 0, "target {} is no count; give padding a sample_weight of 0")
PAIRINGS = Domain(
    lambda y: (abs(y) != 1) & (y != 0), "label {} is neither 1, for vectors that belong together, nor -1 or 0"
)
