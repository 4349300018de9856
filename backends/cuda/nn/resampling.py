"""The kernel of interpolation and adaptive pooling."""

from glueball.backends.cuda import transfers
from glueball.backends.cuda.launch import Launch, c_type, index_type
from glueball.backends.dtypes import DType


class Resampling(Launch):
    def __init__(
        self, mode: str, dtype: DType, outer: int, inputs: int, outputs: int, inner: int, step: int = 0
    ) -> None:
        size = outer * outputs * inner
        name = {"max": "max_again", "weighted_in_double": "weighted"}.get(mode, mode)
        sums = {"weighted": [c_type(dtype)], "weighted_in_double": ["double"]}.get(mode, [])
        types = [c_type(dtype), index_type(size), *sums]
        threads = outer * inner if mode == "to_winners" else size
        super().__init__(
            "resampling.cuh", f"{name}<{', '.join(types)}>", threads, (outer, outputs, inner), inputs, step
        )
        self._mode, self._nbytes = mode, size * dtype.itemsize

    def __call__(self, *addresses: int) -> None:
        if self._mode == "max":  # no pass before it has left winners
            addresses = (*addresses[:2], 0, *addresses[2:])
        elif self._mode == "to_winners":
            transfers.set_bytes(addresses[-1], 0, self._nbytes)
        super().__call__(*addresses)
