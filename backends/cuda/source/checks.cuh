// How kernels report bad input.

// Keeps the first position at which a kernel met bad input, for a host that waits for it.
struct Fault {
    std::uint64_t first;

    ALWAYS_INLINE void report(index_t position) { atomicMin(&first, std::uint64_t(position)); }
};

// The first check that failed since the host last looked, or 0, with the first bad position in it. See faults.py.
struct FaultRecord {
    index_t check, position, words[2];
    int lock, is_sealed;
};

// For a kernel that a fault stops. From then on, the same check in a later step leaves the record alone.
ALWAYS_INLINE bool has_fault(FaultRecord* record) {
    if (!record || !record->check) return false;
    return record->is_sealed = 1;
}

struct Check {
    FaultRecord* record;
    index_t number;

    // The values are for the message. Each is an int64, a uint64 or a double.
    template <class A = index_t, class B = index_t>
    void report(index_t position, A first = 0, B second = 0) const {
        volatile FaultRecord* shown = record;
        const auto is_first = [=] {
            return !shown->check || (shown->check == number && position < shown->position && !shown->is_sealed);
        };
        for (bool is_done = false; !is_done && is_first();) {
            if (atomicCAS(&record->lock, 0, 1) != 0) continue;
            __threadfence();
            if (is_first()) {
                shown->position = position;
                shown->words[0] = reinterpret<index_t>(first), shown->words[1] = reinterpret<index_t>(second);
                __threadfence();
                shown->check = number;
            }
            __threadfence();
            atomicCAS(&record->lock, 1, 0);
            is_done = true;
        }
    }
};

// Reports the first true flag, with the bits of the value that it is about.
template <class Bits>
void refuse_flagged(const Bits* values, const Bool* is_bad, index_t count, Check check) {
    for (const index_t i : grid_stride(count)) {
        if (!value_of(is_bad[i])) continue;
        index_t words[2] = {};
        memcpy(words, values + i, sizeof(Bits));
        return check.report(i, words[0], words[1]);
    }
}
