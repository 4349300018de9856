"""Choosing each sample's next token from its logits.

This runs in NumPy, since the host needs the token anyway, to know when to stop.
"""

from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.device import cpu
from glueball.models.transformers.generation.settings import Settings
from glueball.nd.ops.random.continuous import uniform


def _penalized(logits: NDArray[Any], earlier: NDArray[Any], penalty: float) -> NDArray[Any]:
    """From Keskar et al., "CTRL". A token counts once, however often it came."""
    seen, logits = numpy.take_along_axis(logits, earlier, 1), logits.copy()
    numpy.put_along_axis(logits, earlier, numpy.where(seen < 0, seen * penalty, seen / penalty), 1)
    return logits


def candidates(logits: NDArray[Any], settings: Settings) -> tuple[NDArray[Any], NDArray[Any]]:
    """The tokens that top-k and then top-p leave of one sample's logits, and their probabilities."""
    least = (
        numpy.partition(logits, -settings.top_k)[-settings.top_k] if 0 < settings.top_k < logits.size else -numpy.inf
    )
    tokens = numpy.flatnonzero(logits >= least)
    weights = numpy.exp((logits[tokens].astype(numpy.float64) - logits.max()) / settings.temperature)
    if settings.top_p < 1:
        order = numpy.argsort(-weights)
        count = numpy.searchsorted(weights[order].cumsum(), settings.top_p * weights.sum()) + 1
        tokens, weights = tokens[order[:count]], weights[order[:count]]
    return tokens, weights / weights.sum()


def next_tokens(logits: NDArray[Any], earlier: NDArray[Any], may_stop: bool, settings: Settings) -> NDArray[Any]:
    """For (batch, vocabulary) logits, which follow the `earlier` tokens."""
    if settings.repetition_penalty != 1:
        logits = _penalized(logits, earlier, settings.repetition_penalty)
    if not may_stop:
        logits = logits.copy()
        logits[:, [token for token in settings.eos_token_id if token < logits.shape[1]]] = -numpy.inf
    if not numpy.isfinite(logits.max(1)).all():
        raise ValueError("generate: the model's logits are not finite; look for NaN in its weights, or use float32")
    if not settings.do_sample:
        return numpy.asarray(logits.argmax(1))
    chosen, draws = [], uniform(size=len(logits), dtype="float64", device=cpu()).tolist()
    for row, draw in zip(logits, draws, strict=True):
        tokens, probabilities = candidates(row, settings)
        bounds = probabilities.cumsum()
        chosen.append(tokens[numpy.searchsorted(bounds / bounds[-1], draw, "right")])
    return numpy.array(chosen)
