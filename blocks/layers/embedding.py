"""Layers that look ids up in a table."""

from typing import Any

from numpy.typing import DTypeLike

from glueball.blocks.block import HybridBlock
from glueball.blocks.initializer import Initializer
from glueball.blocks.layers.basic import checked_count
from glueball.blocks.layers.quantized_weight import QuantizedWeight, precision_of
from glueball.blocks.parameter import Parameter
from glueball.blocks.settings import Configured
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.ops.nn.embedding import embedding, embedding_bag
from glueball.pyx.array import ndarray


class _Table(Configured, HybridBlock):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: DTypeLike = "float32",
        weight_initializer: Initializer | str | None = None,
        sparse_grad: bool = False,
    ) -> None:
        super().__init__()
        shape = (checked_count(self, "input_dim", input_dim), checked_count(self, "output_dim", output_dim))
        grad_stype = "row_sparse" if sparse_grad else "default"
        self.weight = Parameter("weight", shape=shape, dtype=dtype, init=weight_initializer, grad_stype=grad_stype)

    def __glueball_settings__(self) -> str:
        rows, columns = self.weight.shape or ()
        return f"{rows} -> {columns}, {self.weight.dtype}{precision_of(self.weight)}"


class Embedding(_Table):
    """Gives each id, from 0 to `input_dim - 1`, a learned vector of `output_dim` numbers along a new last axis.

    With `sparse_grad`, the weight's gradient is a `RowSparse`.
    """

    def forward(self, x: ArrayLike) -> ndarray:
        if isinstance(self.weight, QuantizedWeight):
            return self.weight.look_up(x)
        return embedding(x, self.weight.data())


class EmbeddingBag(_Table):
    """The 'sum', 'mean' or 'max' of the learned vectors of each bag of ids, and zeros for an empty bag.

    It is called with `npx.ksum`'s `idx`, `values`, `segments` and `groups`, which `gluon.data.batch_bags` makes.
    Bags of one size need no offsets: `idx` and `values` may have the axes (samples, ids) or (samples, groups, ids).
    With `sparse_grad`, the weight's gradient is a `RowSparse`.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        mode: str = "sum",
        dtype: DTypeLike = "float32",
        weight_initializer: Initializer | str | None = None,
        sparse_grad: bool = False,
    ) -> None:
        super().__init__(input_dim, output_dim, dtype, weight_initializer, sparse_grad)
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"EmbeddingBag: mode must be 'sum', 'mean' or 'max', not {mode!r}")
        self.__mode = mode

    def forward(
        self,
        idx: ArrayLike,
        values: ArrayLike | None = None,
        segments: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> ndarray:
        return embedding_bag(self.weight.data(), self.__mode, idx, values, segments, groups)

    def __glueball_call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A graph of its own would have nothing to fuse, and would be traced for each number of ids."""
        return self.__glueball_run__(*args, **kwargs)

    def __glueball_settings__(self) -> str:
        return f"{super().__glueball_settings__()}, {self.__mode}"
