"""Batch normalisation: three launches each way, or two on the running statistics."""

import functools
import math
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import (
    BLOCK,
    WARP,
    ByAlignment,
    Kernel,
    Launch,
    Number,
    c_type,
    index_type,
    laid_end_to_end,
    pack_width,
    power_of_two,
)
from glueball.backends.dtypes import FLOAT64, DType
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.batch_norm import Prologue, sizes_around
from glueball.backends.lowering.epilogue import Epilogue
from glueball.backends.shapes import Shape
from glueball.pyx.dispatch import Call

_HEADERS = "teams.cuh batch_norm.cuh"
_RESIDENT = 3
_ENOUGH_BLOCKS = 396
_APPLY_BLOCKS = 396
_LANES = 8
# For one thread. Its sums of 16-bit values are floats, so they have to stay short.
_FEWEST_PACKS, _MOST_PACKS = 4, 512
_CHUNKS_PER_THREAD = 4


class _Passes(Kernel):
    """What both directions share. The workspace has the chunks' sums, and then each channel's affine map."""

    can_be_skipped = True

    def __init__(self, dtype: DType, shape: Shape, width: int) -> None:
        outer, channels, inner = shape
        self._dtype, self._shape = c_type(dtype), shape
        self._share = f"ChannelShare<{width}, {int(inner == 1)}, {index_type(math.prod(shape))}>"
        # How the channels are divided does not depend on `width`, so neither does the size of the workspace.
        widest = pack_width(dtype.itemsize, channels if inner == 1 else inner)
        columns, positions = (channels // widest, outer) if inner == 1 else (channels, outer * inner // widest)
        self._lanes = power_of_two(columns, max(WARP // widest, _LANES)) if inner == 1 else 1
        groups, team = -(-columns // self._lanes), power_of_two(positions, BLOCK // self._lanes)
        self._block, turns = team * self._lanes, -(-positions // team)
        self._chunks = max(1, min(turns // _FEWEST_PACKS, _ENOUGH_BLOCKS // groups), turns // _MOST_PACKS)
        self._apply_chunks = max(1, min(turns // _FEWEST_PACKS, _APPLY_BLOCKS // groups))
        self._groups = groups
        _, self._affines, self.workspace = laid_end_to_end(
            2 * self._chunks * channels * FLOAT64.itemsize, 4 * channels * FLOAT64.itemsize
        )

    def _over_images(self, name: str, *options: object, numbers: tuple[Number, ...] = ()) -> Launch:
        function = f"{name}<{', '.join(map(str, (self._dtype, self._share, *options)))}>"
        chunks = self._apply_chunks if numbers else self._chunks
        threads = chunks * self._groups * self._block
        return Launch(
            _HEADERS,
            function,
            threads,
            self._shape,
            chunks,
            self._lanes,
            *numbers,
            block=self._block,
            resident=_RESIDENT,
        )

    def _over_channels(self, function: str, has_sums: bool, *numbers: Number) -> Launch:
        chunks = self._chunks if has_sums else 0
        team = power_of_two(chunks // _CHUNKS_PER_THREAD, WARP)
        return Launch(_HEADERS, function, self._shape[1] * team, self._shape, chunks, team, *numbers)

    def _applying(self, second: str, bounds: tuple[float, float] | None = None) -> Launch:
        return self._over_images("apply_affines", second, numbers=bounds or (-math.inf, math.inf))


class _Forward(_Passes):
    def __init__(self, spec: Any, dtype: DType, vectors: DType, shape: Shape, epilogue: Epilogue, width: int) -> None:
        super().__init__(dtype, shape, width)
        measures = spec.training and 0 not in shape
        self._sum = self._over_images("sum_moments") if measures else None
        function = f"forward_affines<{self._dtype}, {c_type(vectors)}>"
        self._fit = self._over_channels(function, measures, spec.epsilon, spec.momentum)
        self._apply = self._applying("NO_SECOND" if epilogue.residual is None else "RESIDUAL", epilogue.bounds)

    def __call__(self, *addresses: int) -> None:
        x, gamma, beta, mean, variance, *residual, out, means, scales, new_mean, new_variance, sums = addresses
        if self._sum is not None:
            self._sum(x, sums)
        self._fit(x, gamma, beta, mean, variance, means, scales, new_mean, new_variance, sums, sums + self._affines)
        self._apply(x, residual[0] if residual else 0, sums + self._affines, out)


class _Backward(_Passes):
    def __init__(self, spec: Any, dtype: DType, vectors: DType, shape: Shape, prologue: Prologue, width: int) -> None:
        super().__init__(dtype, shape, width)
        self._measures, self._parts = spec.training and 0 not in shape, len(prologue.operands)
        self._sum = self._over_images(
            "sum_cotangents", int(prologue.gate is not None), int(prologue.addend is not None)
        )
        self._fit = self._over_channels(f"backward_affines<{c_type(vectors)}>", True, self._measures)
        self._apply = self._applying("COTANGENT" if self._measures else "NO_SECOND")

    def __call__(self, *addresses: int) -> None:
        gate, addend, *_ = *addresses[: self._parts], 0, 0
        g, x, gamma, means, scales, out, gamma_gradient, beta_gradient, *kept, sums = addresses[self._parts :]
        cotangent = (kept[0] if kept else out) if self._parts else g
        self._sum(x, g, gate, addend, means, cotangent, sums)
        self._fit(gamma, means, scales, gamma_gradient, beta_gradient, sums, sums + self._affines)
        self._apply(x if self._measures else cotangent, cotangent, sums + self._affines, out)


def _kernel(kind: type[_Forward | _Backward], call: Call, x: Buffer, gamma: Buffer, fused: Any) -> Kernel:
    _, channels, inner = shape = sizes_around(x, call.attrs.axis, x.order)
    width = pack_width(x.dtype.itemsize, channels if inner == 1 else inner)
    return ByAlignment(functools.partial(kind, call.attrs, x.dtype, gamma.dtype, shape, fused), width)


def _results(builder: Builder, call: Call, x: Buffer) -> list[Buffer]:
    return [builder.new(x.shape, x.dtype, x.order), *(builder.new(out.shape, out.dtype) for out in call.outputs[1:])]


def forward(builder: Builder, call: Call, x: Buffer, *vectors: Buffer, epilogue: Epilogue) -> list[Buffer]:
    x = pointwise.dense(builder, x, x.order)
    reads, results = [x, *(pointwise.dense(builder, v) for v in vectors)], _results(builder, call, x)
    in_place = [(x, results[0]), *zip(reads[-2:], results[-2:], strict=True)]
    reads += [pointwise.dense(builder, residual, x.order) for residual in epilogue.operands]
    builder.run(_kernel(_Forward, call, x, vectors[0], epilogue), reads, results, in_place)
    return results


def backward(builder: Builder, call: Call, g: Buffer, x: Buffer, *vectors: Buffer, prologue: Prologue) -> list[Buffer]:
    *parts, g, x = [pointwise.dense(builder, image, x.order) for image in (*prologue.operands, g, x)]
    kept = [builder.new(x.shape, x.dtype, x.order)] if prologue.is_kept else []
    reads, results = [*parts, g, x, *(pointwise.dense(builder, v) for v in vectors)], _results(builder, call, x)
    # The first pass stores the cotangent while the second has yet to read x.
    in_place = [] if g.block is x.block else [(g, kept[0] if kept else results[0])]
    builder.run(_kernel(_Backward, call, x, vectors[0], prologue), reads, [*results, *kept], in_place)
    return [*results, *kept]
