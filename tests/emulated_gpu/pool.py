"""Address space that is handed out as CuPy's pool hands out memory, and reads as zeros without taking any."""

import bisect
import mmap
import sys
import weakref

import numpy

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE
_UNIT = 512


class Pool:
    """A request splits the smallest free piece that fits, or else gets a new region. Free neighbours merge."""

    def __init__(self):
        self.used_bytes = 0
        self._regions = []
        self._free = []  # of (size, region, start), sorted
        self._returned = []  # a finalizer may run at any time, so it leaves the lists alone

    @property
    def held_bytes(self):
        return sum(len(region) for region in self._regions if region is not None)

    def free_all_blocks(self):
        """The regions that are free as a whole."""
        while self._returned:
            self._merge(*self._returned.pop())
        for piece in [piece for piece in self._free if piece[0] == len(self._regions[piece[1]])]:
            self._free.remove(piece)
            self._regions[piece[1]] = None

    def new_block(self, nbytes):
        while self._returned:
            self._merge(*self._returned.pop())
        size = -(-nbytes // _UNIT) * _UNIT
        position = bisect.bisect_left(self._free, (size,))
        if position == len(self._free):
            self._free.append((size, len(self._regions), 0))
            self._regions.append(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE))
        room, region, start = self._free.pop(position)
        if room > size:
            bisect.insort(self._free, (room - size, region, start + size))
        block = numpy.frombuffer(self._regions[region], "uint8", nbytes, start)
        self.used_bytes += size
        weakref.finalize(block, self._take_back, size, region, start)
        return block

    def _take_back(self, size, region, start):
        self.used_bytes -= size
        self._returned.append((size, region, start))

    def _merge(self, size, region, start):
        for piece in [x for x in self._free if x[1] == region and (x[2] + x[0] == start or x[2] == start + size)]:
            self._free.remove(piece)
            size, start = size + piece[0], min(start, piece[2])
        bisect.insort(self._free, (size, region, start))
