import subprocess
import sys

import numpy
import pytest

from glueball import np
from glueball.pyx import memory, reclaiming


@pytest.fixture
def empty_pool():
    limit = memory.set_cache_limit(0)
    memory.set_cache_limit(limit)
    yield
    memory.set_cache_limit(limit)


def address(array):
    return numpy.asarray(array).ctypes.data


@pytest.mark.parametrize("size", [0, 1, 65, 1000, 100_000, 3_000_000])
def test_a_freed_block_is_aligned_and_used_again(size):
    first = address(np.empty(size))
    assert first % 64 == 0
    assert address(np.empty(size)) == first


def test_size_classes_hold_their_arrays_and_waste_little(empty_pool):
    for size in [*range(1, 1200, 7), *(2**power + step for power in range(11, 23) for step in (-1, 0, 1))]:
        array = np.empty(size, "uint8")
        before = memory.cached_bytes()
        del array
        assert size <= memory.cached_bytes() - before <= max(size + 63, 1.25 * size)


def test_live_arrays_never_share_memory():
    rng = numpy.random.default_rng(0)
    live = {}
    for label in range(2000):
        live[int(rng.integers(50))] = label, np.full(int(2 ** rng.uniform(0, 17)), label, "int32")
    assert all((array.asnumpy() == label).all() for label, array in live.values())


def test_the_pool_keeps_to_its_limit(empty_pool):
    memory.set_cache_limit(1 << 20)
    for size in range(1000, 400_000, 3000):
        np.empty(size)
        assert memory.cached_bytes() <= 1 << 20
    assert memory.cached_bytes() > 0


def test_a_numpy_view_keeps_the_memory():
    view = numpy.asarray(np.full(1000, 7))
    others = [np.zeros(1000) for _ in range(10)]
    assert (view == 7).all()
    assert view.ctypes.data not in map(address, others)


def test_impossible_sizes_are_errors():
    with pytest.raises(MemoryError, match="cannot allocate 4,611,686,018,427,387,904 bytes"):
        np.empty(2**60)
    with pytest.raises(ValueError, match="too large"):
        np.zeros((2**40, 2**40))
    with pytest.raises(ValueError, match="at most 64 axes"):
        np.zeros((1,) * 65)


PRELUDE = """
import os, resource, time, glueball as mx
from glueball.pyx import memory

def resident():
    if not os.path.exists("/proc/self/statm") or "ASAN_OPTIONS" in os.environ:  # whose malloc keeps what is freed
        return memory.cached_bytes()
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError

def fill_pool():
    arrays = [mx.np.ones(size) for size in [10_000] * 1000 + [2_000_000] * 5]
    kept.append(mx.np.ones(12_000 + 3000 * len(kept)))  # which keeps malloc's heap from shrinking by itself
    del arrays

def is_given_back():
    return resident() < start + (20 << 20)

kept = [mx.np.ones(10)]
start = resident()
"""


def run(program):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_empty_cache_gives_large_and_small_blocks_back():
    run("""
fill_pool()
assert not is_given_back()
cycle = [mx.np.ones(10_000_000)]
cycle.append(cycle)
del cycle
mx.empty_cache()
assert memory.cached_bytes() == 0 and is_given_back() and kept[-1].sum() == kept[-1].size
""")


def test_an_idle_process_gives_memory_back_and_so_does_its_child():
    run("""
fill_pool()
if not (child := os.fork()):
    assert memory.cached_bytes() == 0
    fill_pool()
wait_until(is_given_back)
assert not child or os.wait()[1] == 0
""")


def test_a_steady_loop_keeps_its_blocks_while_others_go():
    run("""
def step():
    (mx.np.ones(5_000_000) + 1).sum()
    return memory.cached_bytes() < 60 << 20

memory.TICK_SECONDS, memory.ticks_to_keep = 0.1, lambda cpu_seconds: 4
step(), fill_pool(), step()
faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
wait_until(step)
assert memory.cached_bytes() >= 40_000_000 and resource.getrusage(resource.RUSAGE_SELF).ru_minflt < faults + 1000
""")


def test_memory_goes_back_without_a_wait_when_it_is_short():
    run("""
memory.headroom, memory.ticks_to_keep = lambda: -(1 << 30), lambda cpu_seconds: 10**9
fill_pool()
wait_until(is_given_back)
""")


def test_a_busy_process_keeps_blocks_longer_than_an_idle_one():
    tick = reclaiming.TICK_SECONDS
    assert [reclaiming.ticks_to_keep(share * tick) * tick for share in (0, 0.01, 0.5, 8)] == [2, 2, 10, 10]


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ({}, 3 << 30),
        ({"a/memory.max": "max", "a/memory.current": "5"}, 3 << 30),
        ({"memory.max": "1000", "memory.current": "990", "memory.stat": "inactive_file 30\nactive_file 5"}, -55),
        ({"memory/a/memory.limit_in_bytes": "1000", "memory/a/memory.usage_in_bytes": "300"}, 600),
    ],
)
def test_headroom_follows_the_tightest_limit(tmp_path, group, expected):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in group.items()}
    texts["proc/meminfo"] = f"MemTotal: {64 << 20} kB\nMemAvailable: {4 << 20} kB\n"
    texts["proc/self/cgroup"] = "4:memory:/a\n0::/a\n"
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert reclaiming.headroom(tmp_path) == expected
