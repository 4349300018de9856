// Searching in what is sorted.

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

// It is one of the `bags` even if the bounds were refused.
ALWAYS_INLINE index_t bag_of(const index_t* bounds, index_t bags, index_t entry) {
    return first_not(0, bags - 1, [=](index_t bag) { return bounds[bag + 1] <= entry; });
}
