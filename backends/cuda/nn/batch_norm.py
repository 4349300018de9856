"""Batch normalisation: three launches each way, or two on the running statistics."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime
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
    multiprocessors,
    pack_width,
    power_of_two,
)
from glueball.backends.dtypes import FLOAT64, DType
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.batch_norm import sizes_around
from glueball.backends.lowering.epilogue import Epilogue
from glueball.backends.lowering.prologue import Prologue
from glueball.pyx.dispatch import Call

_HEADERS = "teams.cuh batch_norm.cuh"
_RESIDENT = 3  # blocks on a multiprocessor, which leaves registers for a batch of loads
_LANES = 8  # whose packs fill a cache line
# For one thread. Its sums of 16-bit values are floats, so they have to stay short.
_FEWEST_PACKS, _MOST_PACKS = 4, 512
_CHUNKS_PER_THREAD = 4


class _Grid:
    """How an image is divided among threads. The workspace has the chunks' sums, and then each channel's affine map."""

    def __init__(self, builder: Builder, x: Buffer, axis: int) -> None:
        outer, channels, inner = self.shape = sizes_around(x, axis, x.order)
        self.dtype, self.width = c_type(x.dtype), pack_width(x.dtype.itemsize, channels if inner == 1 else inner)
        if inner == 1:
            columns, positions = channels // self.width, outer
            self._lanes = power_of_two(columns, max(WARP // self.width, _LANES))
        else:
            columns, positions, self._lanes = channels, outer * inner // self.width, 1
        self._groups, self._team = -(-columns // self._lanes), power_of_two(positions, BLOCK // self._lanes)
        turns, at_once = -(-positions // self._team), _RESIDENT * multiprocessors(builder.device)
        self._chunks = max(1, min(turns // _FEWEST_PACKS, at_once // self._groups), turns // _MOST_PACKS)
        _, self.affines, self.workspace = laid_end_to_end(
            2 * self._chunks * channels * FLOAT64.itemsize, 4 * channels * FLOAT64.itemsize
        )

    def summing(self, name: str, width: int, *options: int) -> Launch:
        return self._over_image(name, width, options)

    def fitting(self, function: str, has_sums: bool, *numbers: Number) -> Launch:
        chunks = self._chunks if has_sums else 0
        team = power_of_two(chunks // _CHUNKS_PER_THREAD, WARP)
        return Launch(_HEADERS, function, self.shape[1] * team, self.shape, chunks, team, *numbers)

    def applying(self, width: int, second: str, bounds: tuple[float, float] | None = None) -> Launch:
        return self._over_image("apply_affines", width, [second], *bounds or (-math.inf, math.inf))

    def _over_image(self, name: str, width: int, options: Sequence[object], *bounds: float) -> Launch:
        share = f"ChannelShare<{width}, {int(self.shape[2] == 1)}, {index_type(math.prod(self.shape))}>"
        function = f"{name}<{', '.join(map(str, (self.dtype, share, *options)))}>"
        block = self._team * self._lanes
        numbers: list[Number] = [self.shape, self._chunks, self._lanes, *bounds]
        threads = self._chunks * self._groups * block
        return Launch(_HEADERS, function, threads, *numbers, block=block, resident=_RESIDENT)


class _Forward(Kernel):
    can_be_skipped = True

    def __init__(self, grid: _Grid, spec: Any, vectors: DType, epilogue: Epilogue, width: int) -> None:
        self.workspace, self._affines = grid.workspace, grid.affines
        measures = spec.training and 0 not in grid.shape
        self._sum = grid.summing("sum_moments", width) if measures else None
        function = f"forward_affines<{grid.dtype}, {c_type(vectors)}>"
        self._fit = grid.fitting(function, measures, spec.epsilon, spec.momentum)
        self._apply = grid.applying(width, "NO_SECOND" if epilogue.residual is None else "RESIDUAL", epilogue.bounds)

    def __call__(self, *addresses: int) -> None:
        x, gamma, beta, mean, variance, *residual, out, means, scales, new_mean, new_variance, sums = addresses
        gpu, affines = runtime.current_gpu(), sums + self._affines
        guard, gpu.guard = gpu.guard, 0  # after a bad label only the running statistics are left alone
        if self._sum is not None:
            self._sum(x, sums)
        self._fit(x, gamma, beta, mean, variance, means, scales, new_mean, new_variance, guard, sums, affines)
        self._apply(x, residual[0] if residual else 0, affines, out)
        gpu.guard = guard


class _Backward(Kernel):
    can_be_skipped = True

    def __init__(self, grid: _Grid, spec: Any, vectors: DType, prologue: Prologue, width: int) -> None:
        self.workspace, self._affines = grid.workspace, grid.affines
        self._measures, self._parts = spec.training and 0 not in grid.shape, len(prologue.operands)
        is_gated, adds = prologue.gate is not None, prologue.addend is not None
        self._sum = grid.summing("sum_cotangents", width, int(is_gated), int(adds))
        self._fit = grid.fitting(f"backward_affines<{c_type(vectors)}>", True, self._measures)
        self._apply = grid.applying(width, "COTANGENT" if self._measures else "NO_SECOND")

    def __call__(self, *addresses: int) -> None:
        gate, addend, *_ = *addresses[: self._parts], 0, 0
        g, x, gamma, means, scales, out, gamma_gradient, beta_gradient, *kept, sums = addresses[self._parts :]
        cotangent = (kept[0] if kept else out) if self._parts else g
        self._sum(x, g, gate, addend, means, cotangent, sums)
        self._fit(gamma, means, scales, gamma_gradient, beta_gradient, sums, sums + self._affines)
        self._apply(x if self._measures else cotangent, cotangent, sums + self._affines, out)


def _results(builder: Builder, call: Call, x: Buffer) -> list[Buffer]:
    return [builder.new(x.shape, x.dtype, x.order), *(builder.new(out.shape, out.dtype) for out in call.outputs[1:])]


def forward(builder: Builder, call: Call, x: Buffer, *vectors: Buffer, epilogue: Epilogue) -> list[Buffer]:
    x = pointwise.dense(builder, x, x.order)
    reads, results = [x, *(pointwise.dense(builder, v) for v in vectors)], _results(builder, call, x)
    in_place = [(x, results[0]), *zip(reads[-2:], results[-2:], strict=True)]
    reads += [pointwise.dense(builder, residual, x.order) for residual in epilogue.operands]
    grid = _Grid(builder, x, call.attrs.axis)
    kernel = ByAlignment(functools.partial(_Forward, grid, call.attrs, vectors[0].dtype, epilogue), grid.width)
    builder.run(kernel, reads, results, in_place)
    return results


def backward(builder: Builder, call: Call, g: Buffer, x: Buffer, *vectors: Buffer, prologue: Prologue) -> list[Buffer]:
    *parts, g, x = [pointwise.dense(builder, image, x.order) for image in (*prologue.operands, g, x)]
    kept = [builder.new(x.shape, x.dtype, x.order)] if prologue.is_kept else []
    reads, results = [*parts, g, x, *(pointwise.dense(builder, v) for v in vectors)], _results(builder, call, x)
    # The first pass stores the cotangent while the second has yet to read x.
    in_place = [] if g.block is x.block else [(g, kept[0] if kept else results[0])]
    grid = _Grid(builder, x, call.attrs.axis)
    kernel = ByAlignment(functools.partial(_Backward, grid, call.attrs, vectors[0].dtype, prologue), grid.width)
    builder.run(kernel, reads, [*results, *kept], in_place)
    return [*results, *kept]
