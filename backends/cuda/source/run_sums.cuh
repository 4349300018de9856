// Sums of rows over runs of entries, which are the bags, or sorted entries with the same key. It needs rows.hpp and
// radix_sort.cuh.
//
// Up to MOST_NARROW_TERMS are added in order, as on the CPU: a short run by one thread of the first kernel, and a long
// one by a block of the second. In a run beyond that, each piece that it fills gets a thread of the first kernel, and the
// second adds the pieces and the ends. Pieces count from the first entry of all, so every sum has a fixed order.

constexpr index_t PIECE = 64, LONGEST_SHORT_RUN = 2 * PIECE;
constexpr int TEAM = 32, LANES = 8;  // a block of the second kernel has a team for each of some packs

struct Run {
    index_t key, begin, end;
};

struct BagRuns {
    static constexpr int BATCH = 8;  // rows that a thread loads at once
    const index_t *ids, *bounds;
    index_t bags, count;

    ALWAYS_INLINE index_t key_at(index_t entry) const { return bag_of(bounds, bags, entry); }
    ALWAYS_INLINE bool holds(index_t key, index_t entry) const { return bounds[key] <= entry && entry < bounds[key + 1]; }
    ALWAYS_INLINE Run run_of(index_t key) const { return {key, bounds[key], bounds[key + 1]}; }
    ALWAYS_INLINE bool is_short(index_t bag, Run& run) const {
        run = run_of(bag);
        return run.end - run.begin <= LONGEST_SHORT_RUN;
    }
    ALWAYS_INLINE std::pair<index_t, index_t> row_and_position(index_t key, index_t entry) const { return {ids[entry], entry}; }
};

struct SortedRuns {
    static constexpr int BATCH = 4;
    const Sorted* sorted;
    index_t count;

    ALWAYS_INLINE index_t key_at(index_t entry) const { return sorted[entry].key; }
    ALWAYS_INLINE bool holds(index_t key, index_t entry) const { return sorted[entry].key == key; }
    ALWAYS_INLINE Run run_of(index_t key) const {
        return {key, first_not(0, count, [=](index_t at) { return key_at(at) < key; }),
                first_not(0, count, [=](index_t at) { return key_at(at) <= key; })};
    }
    // Whether a short run starts here. Its end is left to be found.
    ALWAYS_INLINE bool is_short(index_t entry, Run& run) const {
        const index_t beyond = entry + LONGEST_SHORT_RUN;
        const index_t before = key_at(entry - (entry > 0)), after = key_at(std::min(beyond, count - 1));
        run = {key_at(entry), entry, count};
        return (entry == 0 || before != run.key) && (beyond >= count || after != run.key);
    }
    // The row is -1 for another key.
    ALWAYS_INLINE std::pair<index_t, index_t> row_and_position(index_t key, index_t entry) const {
        const Sorted found = sorted[entry];
        return {found.key == key ? index_t(found.bag) : -1, found.position};
    }
};

// What a sum does to its target. It may start from the target's value, or be rounded and then added to it.
enum SumMode { REPLACES, CONTINUES, ADDS };

template <class T, int WIDTH>
ALWAYS_INLINE Pack<T, WIDTH> plus(Pack<T, WIDTH> a, const Pack<T, WIDTH>& b) {
    UNROLLED
    for (int lane = 0; lane < WIDTH; ++lane) a[lane] = Add::apply(a[lane], b[lane]);
    return a;
}

// The target's row for each run's key gets the weighted sum of the run's rows of `values`. The columns of both have
// the `shape`, whose last axis counts packs, and whose axis PICKED has size 1.
template <class Runs, class V, class S, int WIDTH, SumMode MODE, class Index, int PICKED, int AXES>
struct RunSums {
    using T = Computed<V>;
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    using Sum = Pack<T, WIDTH>;
    using WideSum = Pack<Wide, WIDTH>;

    Runs runs;
    const T* weights;  // or null
    const V* values;
    S* target;
    Run* long_runs;  // at the first piece that each fills, and elsewhere empty
    Wide* piece_sums;
    index_t value_step, target_step;
    Indices<AXES> shape, in_values, in_target, in_piece;

    ALWAYS_INLINE Sum weighted(const Pack<V, WIDTH>& row, T weight) const {
        Sum term = converted<T>(row);
        if constexpr (std::is_floating_point_v<T>) {
            UNROLLED
            for (int lane = 0; lane < WIDTH; ++lane) term[lane] *= weight;
        }
        return term;
    }

    ALWAYS_INLINE Sum term_at(index_t key, index_t entry, const V* column) const {
        const auto found = runs.row_and_position(key, entry);
        return weighted(load<WIDTH>(column + found.first * value_step), weights ? weights[found.second] : T(1));
    }

    template <class Total>
    ALWAYS_INLINE Pack<Total, WIDTH> with_terms(Pack<Total, WIDTH> sum, const Run& run, const V* column) const {
        for (index_t first = run.begin; first < run.end; first += Runs::BATCH) {
            std::pair<index_t, index_t> found[Runs::BATCH];
            Pack<V, WIDTH> rows[Runs::BATCH];
            T factors[Runs::BATCH];
            UNROLLED
            for (int k = 0; k < Runs::BATCH; ++k) found[k] = runs.row_and_position(run.key, std::min(first + k, run.end - 1));
            const auto is_term = [&](int k) { return first + k < run.end && found[k].first >= 0; };
            UNROLLED
            for (int k = 0; k < Runs::BATCH; ++k) {
                if (is_term(k)) rows[k] = load<WIDTH>(column + found[k].first * value_step);
                factors[k] = weights ? weights[found[k].second] : T(1);
            }
            UNROLLED
            for (int k = 0; k < Runs::BATCH; ++k)
                if (is_term(k)) sum = plus(sum, converted<Total>(weighted(rows[k], factors[k])));
            if (!is_term(Runs::BATCH - 1)) break;
        }
        return sum;
    }

    ALWAYS_INLINE Sum start(const S* to) const { return MODE == CONTINUES ? converted<T>(load<WIDTH>(to)) : Sum{}; }

    ALWAYS_INLINE void finish(S* to, Sum sum) const {
        if constexpr (MODE == ADDS) sum = plus(converted<T>(load<WIDTH>(to)), converted<T>(converted<S>(sum)));
        store(to, converted<S>(sum));
    }

    ALWAYS_INLINE Wide* piece_sum(index_t piece, const Indices<AXES>& place) const {
        return piece_sums + (piece * shape.product() + dot(place, in_piece)) * WIDTH;
    }

    ALWAYS_INLINE void sum_piece(index_t piece, const Indices<AXES>& place) const {
        const index_t first = piece * PIECE, key = runs.key_at(first);
        const bool is_filled = runs.holds(key, first + PIECE - 1);
        const auto reaches = [&](index_t entry) { return entry >= 0 && entry < runs.count && runs.holds(key, entry); };
        if (is_filled && (reaches(first - MOST_NARROW_TERMS / 2) || reaches(first + MOST_NARROW_TERMS / 2)))
            store(piece_sum(piece, place), with_terms(WideSum{}, {key, first, first + PIECE}, values + dot(place, in_values)));
        if (dot(place, in_piece) > 0) return;
        long_runs[piece] = is_filled && !reaches(first - PIECE) ? runs.run_of(key) : Run{};
    }

    // A short run may start at each of the `candidates`, which are the bags or the entries.
    ALWAYS_INLINE void sum_short_runs(index_t pieces, index_t candidates) const {
        Indices<AXES> items = shape;
        items.values[PICKED] = pieces + candidates;
        for (const index_t item : grid_stride(items.product())) {
            const auto place = unravel<Index>(item, items);
            if (Run run; place[PICKED] < pieces) {
                sum_piece(place[PICKED], place);
            } else if (runs.is_short(place[PICKED] - pieces, run)) {
                S* to = target + dot(place, in_target) + run.key * target_step;
                finish(to, with_terms(start(to), run, values + dot(place, in_values)));
            }
        }
    }

    // The team fetches the terms, and its first member adds them and has the result.
    ALWAYS_INLINE Sum in_order(Sum sum, const Run& run, const V* column, int member) const {
        constexpr int EACH = sizeof(Sum) > 16 ? 2 : 4;
        alignas(16) __shared__ Sum terms[EACH * TEAM][LANES];
        for (const index_t first : Range{run.begin, EACH * TEAM, run.end}) {
            const int count = std::min(run.end - first, index_t(EACH * TEAM)), lane = threadIdx.x % LANES;
            Sum fetched[EACH];
            UNROLLED
            for (int k = 0; k < EACH; ++k) fetched[k] = term_at(run.key, first + std::min(k * TEAM + member, count - 1), column);
            __syncthreads();
            UNROLLED
            for (int k = 0; k < EACH; ++k) terms[k * TEAM + member][lane] = fetched[k];
            __syncthreads();
            if (member > 0) continue;
            _Pragma("unroll 8")
            for (int k = 0; k < count; ++k) sum = plus(sum, terms[k][lane]);
        }
        return sum;
    }

    ALWAYS_INLINE WideSum from_pieces(const Run& run, const Indices<AXES>& place, int member) const {
        const index_t first = ceil_div(run.begin, PIECE), last = run.end / PIECE;
        const V* column = values + dot(place, in_values);
        WideSum sum{};
        const auto add_terms = [&](index_t begin, index_t end) {
            for (const index_t entry : Range{begin + member, TEAM, end})
                sum = plus(sum, converted<Wide>(term_at(run.key, entry, column)));
        };
        add_terms(run.begin, first * PIECE);
        add_terms(last * PIECE, run.end);
        _Pragma("unroll 8")
        for (index_t piece = first + member; piece < last; piece += TEAM) sum = plus(sum, load<WIDTH>(piece_sum(piece, place)));
        return across_team(sum, [](const WideSum& a, const WideSum& b) { return plus(a, b); }, TEAM, LANES);
    }

    ALWAYS_INLINE void sum_long_runs(index_t pieces) const {
        const index_t columns = shape.product(), tiles = ceil_div(columns, LANES);
        for (const index_t item : block_stride(pieces * tiles)) {
            const Run run = long_runs[Index(item) / Index(tiles)];
            if (run.end - run.begin <= LONGEST_SHORT_RUN) continue;
            const index_t column = item % tiles * LANES + threadIdx.x % LANES;
            const int member = threadIdx.x / LANES;
            const bool finishes = member == 0 && column < columns;
            const auto place = unravel<Index>(std::min(column, columns - 1), shape);
            S* to = target + dot(place, in_target) + run.key * target_step;
            Sum sum = finishes ? start(to) : Sum{};
            if (run.end - run.begin <= MOST_NARROW_TERMS) sum = in_order(sum, run, values + dot(place, in_values), member);
            else sum = converted<T>(plus(converted<Wide>(sum), from_pieces(run, place, member)));
            if (finishes) finish(to, sum);
        }
    }
};
