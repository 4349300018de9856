"""A stable sort of int64 keys, which looks only at the bits in which they can differ."""

from glueball.backends.cuda.launch import BLOCK, Launch, laid_end_to_end

SORT_HEADERS = "sorting.cuh masked.cuh radix_sort.cuh"
_SORTED_BYTES, _COUNT_BYTES, _DIGIT_BITS = 16, 4, 9
_MOST_ENTRIES = 2**32 - 1
_MOST_COUNTED = 512  # entries that one kernel sorts, by comparing each with all
_ROUND = 8 * BLOCK  # entries that a block takes at once
_MOST_TILES = 256  # since each reads the counts of all


class Sorter:
    """For keys from `lowest` to `highest`, of which any two are equal or at least `gap` apart."""

    def __init__(self, count: int, lowest: int, highest: int, gap: int = 1, bags: int = 0) -> None:
        if max(count, bags) > _MOST_ENTRIES:
            raise ValueError(f"a GPU takes at most {_MOST_ENTRIES:,} indices or bags at once; give them in parts")
        self._passes: list[Launch] = []
        self._count_bytes = 0
        if count <= _MOST_COUNTED:
            self._start = Launch(SORT_HEADERS, "sort_by_counting", count, count, bags, block=64)
        else:
            tile = -(-count // (_MOST_TILES * _ROUND)) * _ROUND
            tiles, first = -(-count // tile), gap.bit_length() - 1
            shifts = range(first, max((highest - lowest).bit_length(), first + 1), _DIGIT_BITS)
            numbers = count, tile, lowest
            self._start = Launch(
                SORT_HEADERS, "start_sort", tiles * 1024, *numbers, first, bags, len(shifts), block=1024
            )
            self._passes = [Launch(SORT_HEADERS, "sort_by_digit", tiles * BLOCK, *numbers, shift) for shift in shifts]
            self._count_bytes = tiles * _COUNT_BYTES << _DIGIT_BITS
        self.launches_many = bool(self._passes)
        entries = max(count, 1) * _SORTED_BYTES
        *self._parts, self.workspace = laid_end_to_end(entries, entries, len(self._passes) * self._count_bytes)

    def sort(self, keys: int, workspace: int, bounds: int = 0) -> int:
        """Gives the address of the `Sorted` entries. With the `bounds` of bags, each notes its bag."""
        done, spare, counts = (workspace + offset for offset in self._parts)
        self._start(keys, bounds, done, *([counts] if self._passes else []))
        for by_digit in self._passes:
            next_counts = 0 if by_digit is self._passes[-1] else counts + self._count_bytes
            by_digit(done, spare, counts, next_counts)
            done, spare, counts = spare, done, next_counts
        return done
