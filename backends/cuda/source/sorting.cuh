// A stable sort of positions by their keys. It lets one thread do all that lands on one place, in order, where atomic
// operations would leave the winner and the rounding to chance.

struct Sorted {
    index_t key, position;
};

// The first place from `begin` to `end` for which `is_before` fails.
template <class IsBefore>
ALWAYS_INLINE index_t first_not(index_t begin, index_t end, IsBefore is_before) {
    while (begin < end) {
        const index_t middle = begin + (end - begin) / 2;
        if (is_before(middle)) begin = middle + 1;
        else end = middle;
    }
    return begin;
}

// Merges each `fan` sorted runs of `width`: an entry's new place is the number of entries that go before it.
// The first pass has keys instead of entries.
inline void merge_runs(const index_t* keys, const Sorted* from, Sorted* to, index_t count, index_t width, index_t fan) {
    const auto key_at = [=](index_t at) { return keys ? keys[at] : from[at].key; };
    for (const index_t i : grid_stride(count)) {
        const index_t key = key_at(i), own = i - i % width, first = i - i % (width * fan);
        index_t place = first + i - own;
        for (const index_t run : Range{first, width, std::min(first + width * fan, count)}) {
            const auto is_before = [=](index_t at) { return run < own ? key_at(at) <= key : key_at(at) < key; };
            if (run != own) place += first_not(run, std::min(run + width, count), is_before) - run;
        }
        to[place] = {key, keys ? i : from[i].position};
    }
}

ALWAYS_INLINE bool starts_run(const Sorted* sorted, index_t at) { return at == 0 || sorted[at - 1].key != sorted[at].key; }

ALWAYS_INLINE bool ends_run(const Sorted* sorted, index_t at, index_t count) {
    return at + 1 == count || sorted[at + 1].key != sorted[at].key;
}
