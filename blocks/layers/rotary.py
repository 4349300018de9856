"""The block of rotary position embeddings."""

import numpy

from glueball.blocks.block import HybridBlock
from glueball.blocks.layers.normalization import changed_settings
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.ops.nn.rotary import checked_base, checked_width, rotary_embedding
from glueball.pyx.array import ndarray


class RotaryEmbedding(Configured, HybridBlock):
    """`npx.rotary_embedding` with these settings. It has no parameters, so all the layers of a model can share one."""

    def __init__(
        self,
        base: float = 10000.0,
        width: int | None = None,
        interleaved: bool = False,
        frequencies: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        self.__base = checked_base(name, base)
        self.__width = None if width is None else checked_width(name, width)
        self.__interleaved = checked_flag(self, "interleaved", interleaved)
        self.__frequencies = None
        if frequencies is not None:
            self.__frequencies = values = numpy.array(frequencies, numpy.float64)
            if values.ndim != 1 or not values.size or width not in (None, 2 * values.size):
                raise ValueError(
                    f"{name}: there must be one frequency for each pair of features that is rotated, but their shape "
                    f"is {values.shape} and the width is {width}"
                )
            if not numpy.isfinite(values).all():
                raise ValueError(f"{name}: the frequencies must be finite, but they are {values}")

    def forward(self, x: ArrayLike, positions: ArrayLike | None = None) -> ndarray:
        """`x` is (batch, ..., tokens, features), and `positions` is (tokens,) or (batch, tokens)."""
        return rotary_embedding(x, positions, self.__base, self.__width, self.__interleaved, self.__frequencies)

    def __glueball_settings__(self) -> str:
        source = f"base={self.__base}" if self.__frequencies is None else f"{self.__frequencies.size} frequencies"
        return source + changed_settings(width=(self.__width, None), interleaved=(self.__interleaved, False))
