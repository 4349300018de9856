"""Sends buckets of gradients while backward still runs.

That is a bet that they are the ones which the step will find. The step checks it, and sums again where it was lost.
"""

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from glueball.backends.device import Device
from glueball.backends.dtypes import is_float
from glueball.blocks.parameter import Parameter
from glueball.nd.autograd import progress
from glueball.nd.core.tape import Leaf, leaf_of
from glueball.pyx.array import ndarray
from glueball.train.distributed.gpu_links import Link
from glueball.train.distributed.sums import Bucket
from glueball.train.distributed.world import World

Group = tuple[Parameter, ...]  # whose gradients share a bucket


class _Expected(NamedTuple):
    name: int
    group: Group
    leaves: Sequence[Leaf]
    link: Link | None


class _Version(NamedTuple):
    """Weak, or backward could not put a new gradient in the place of this one."""

    gradient: "weakref.ref[ndarray]"
    number: int

    @classmethod
    def of(cls, leaf: Leaf) -> "_Version":
        return cls(weakref.ref(leaf.gradient), leaf.gradient._storage.version)

    def is_current(self, leaf: Leaf) -> bool:
        storage = leaf.gradient._storage
        return self.gradient() is leaf.gradient and storage.version == self.number and not storage.exposed


class EarlySums:
    """It expects a step to be like the last: as many backward passes, and no write to a gradient after them."""

    def __init__(self, world: World) -> None:
        self._world, self._name = world, next(world.names) << 32
        self._expected: dict[Leaf, _Expected] = {}
        self._passes, self._expected_passes = 0, 1
        self._finished: dict[Leaf, ndarray] = {}  # whose buckets are not full yet
        self._sent: dict[Group, tuple[_Expected, Bucket]] = {}
        self._versions: dict[Leaf, _Version] = {}  # as the last pass left them
        self._added_to: dict[Leaf, _Version] = {}  # before the pass that sends
        progress.listen(self)

    def begin_pass(self) -> Collection[Leaf]:
        if self._passes + 1 != self._expected_passes or not self._world.is_in_rank:
            return ()
        self._finished, self._sent = {}, {}  # of a pass that has failed
        self._added_to = {leaf: _Version.of(leaf) for leaf in self._expected if leaf.accumulates}
        return self._expected

    def receive(self, leaf: Leaf, gradient: ndarray) -> None:
        self._finished[leaf], expected = gradient, self._expected[leaf]
        if all(each in self._finished for each in expected.leaves):
            values = [self._final(each, self._finished.pop(each)) for each in expected.leaves]
            self._sent[expected.group] = expected, (bucket := Bucket(values, expected.link))
            self._world.background.offer(expected.name, bucket)

    @staticmethod
    def _final(leaf: Leaf, gradient: ndarray) -> ndarray:
        return (leaf.gradient + gradient if leaf.accumulates else gradient).astype(leaf.gradient.dtype, copy=False)

    def end_pass(self, reached: Collection[Leaf]) -> None:
        if any(leaf.gradient._storage.version > before.number + 1 for leaf, before in self._added_to.items()):
            self._sent = {}  # a user's backward has written to one too
        self._finished, self._added_to = {}, {}
        if any(leaf in reached for leaf in self._expected):
            self._passes += 1
            self._versions = {leaf: _Version.of(leaf) for leaf in self._expected if leaf in reached}

    def take(self) -> dict[Group, Bucket]:
        """Once the background has settled, the summed buckets to which this rank gave what its gradients now hold."""
        current = {leaf for leaf, version in self._versions.items() if version.is_current(leaf)}
        sent, are_as_expected = self._sent, self._passes == self._expected_passes
        if self._passes:
            self._expected_passes = self._passes if len(current) == len(self._versions) else 0
        self._passes, self._sent, self._versions = 0, {}, {}
        return {
            group: bucket
            for group, (expected, bucket) in sent.items()
            if are_as_expected and bucket.is_summed and current.issuperset(expected.leaves)
            if expected.leaves == _leaves_of(group)
        }

    def expect(self, groups: Sequence[Group], links: Mapping[Device, Link]) -> None:
        """The buckets of the next step. With only one there would be nothing to do meanwhile."""
        self._expected = {}
        if len(groups) > 1 and self._world.background.is_available:
            for number, group in enumerate(groups):
                leaves, first = _leaves_of(group), group[0].__glueball_copies__[0]
                if len(leaves) == len(group) and all(is_float(p.dtype) for p in group):
                    expected = _Expected(self._name + number, group, leaves, links.get(first.device))
                    self._expected.update(dict.fromkeys(leaves, expected))


def _leaves_of(group: Group) -> list[Leaf]:
    return [leaf_of(copy) for parameter in group for copy in parameter.__glueball_copies__]
