"""Which blocks wait for reuse, and which go back to the pool."""

import itertools
import weakref

import pytest

from glueball.backends.cuda.memory import Memory

pytestmark = pytest.mark.usefixtures("reusing_memory")

MIB = 1 << 20


class Block:
    def __init__(self, ptr, size):
        self.ptr, self.size = ptr, size


class Pool:
    def __init__(self, capacity=1 << 40):
        self.out, self.emptied, self._capacity = weakref.WeakSet(), 0, capacity
        self._addresses = itertools.count(1 << 50, -(1 << 40))
        self.memory = Memory(self._allocate, self._empty, 1 << 30)

    def _allocate(self, nbytes):
        if self.bytes_out + nbytes > self._capacity:
            raise MemoryError
        self.out.add(block := Block(next(self._addresses), nbytes))
        return block

    def _empty(self):
        self.emptied += 1

    @property
    def bytes_out(self):
        return sum(block.size for block in self.out)


def test_addresses_do_not_depend_on_the_order_of_freeing():
    memory, found = Pool().memory, set()
    for order in itertools.permutations(range(3)):
        blocks = [memory.allocate(1000) for _ in order]
        found.add(tuple(block.ptr for block in blocks))
        for position in order:
            blocks[position] = None
    assert len(found) == 2  # the pool's order, and then the lowest first


def test_waiting_blocks_and_the_arena_make_way_when_memory_runs_out():
    pool = Pool(10 * MIB)
    pool.memory.allocate(4 * MIB)
    pool.memory.arena(4 * MIB)
    kept = pool.memory.allocate(8 * MIB)
    assert pool.bytes_out == 8 * MIB
    with pytest.raises(MemoryError):
        pool.memory.allocate(4 * MIB)
    assert kept.ptr


def test_large_blocks_wait_only_while_sizes_stay():
    pool = Pool()

    def step(size):
        pool.memory.note_run("graph", size)
        pool.memory.allocate(size), pool.memory.allocate(512)
        return pool.bytes_out - 512

    assert [step(size * MIB) for size in (2, 2, 3, 4, 2)] == [2 * MIB, 2 * MIB, 0, 0, 0]
    assert [step(2 * MIB) for _ in range(100)][-1] == 2 * MIB


def test_only_a_plan_that_is_the_largest_so_far_empties_the_pool():
    pool, counts = Pool(), []
    for size in (1, 500, 400, 500, 600):
        pool.memory.note_plan(size * MIB)
        counts.append(pool.emptied)
    assert counts == [0, 1, 1, 1, 2]
