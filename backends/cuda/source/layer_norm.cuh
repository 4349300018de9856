// Layer normalisation of the rows of a dense (rows, size), or RMS normalisation, which has neither mean nor beta.
// A team of threads shares each row. Each keeps HELD packs in registers, and reads any further ones again.

// The mean is split into a pivot and a small rest, so that a large one costs no precision.
template <class T, bool CENTRED>
struct RowStatistics {
    T pivot, rest, scale;

    ALWAYS_INLINE T normalized(T x) const { return (x - pivot - rest) * scale; }
};

template <class T>
struct RowStatistics<T, false> {
    T scale;

    ALWAYS_INLINE T normalized(T x) const { return x * scale; }
};

// The columns at which a thread's packs start.
template <int WIDTH, int HELD>
struct Columns {
    index_t size;
    int first, step;

    ALWAYS_INLINE Columns(index_t size, int team)
        : size(size), first((threadIdx.x & (team - 1)) * WIDTH), step(team * WIDTH) {}
    ALWAYS_INLINE int held(int turn) const { return first + turn * step; }
    ALWAYS_INLINE bool holds(int turn) const { return held(turn) < size; }
    ALWAYS_INLINE Range further() const { return {held(HELD), step, size}; }

    // Where the row has ended, it gets the first pack, so that no load waits for a branch.
    template <class Fetch>
    ALWAYS_INLINE auto fetch(Fetch at_column) const {
        Pack<decltype(at_column(0)), HELD> packs;
        UNROLLED
        for (int turn = 0; turn < HELD; ++turn) packs[turn] = at_column(holds(turn) ? held(turn) : 0);
        return packs;
    }
};

// `fetch` gives the pack at an offset, `first_of` one element, and `keep(offset, pack)` is shown each pack once.
template <class T, int WIDTH, int HELD, bool CENTRED, class V, class Fetch, class First, class Keep>
ALWAYS_INLINE void normalize_rows(Fetch fetch, First first_of, Keep keep, const V* gamma, const V* beta, T* y,
                                  RowStatistics<Real<T>, CENTRED>* statistics, index_t rows, index_t size, int team,
                                  double epsilon) {
    using R = Real<T>;
    using Sum = Partial<T>;
    const Columns<WIDTH, HELD> columns(size, team);
    for (const index_t row : team_stride(rows, team)) {
        const index_t start = std::min(row, rows - 1) * size;
        const auto packs = columns.fetch([&](index_t column) { return fetch(start + column); });
        // Calls use(column, pack).
        const auto each = [&](auto use) {
            UNROLLED
            for (int turn = 0; turn < HELD; ++turn)
                if (columns.holds(turn)) use(columns.held(turn), packs[turn]);
            for (const index_t column : columns.further()) use(column, fetch(start + column));
        };
        const auto moments_about = [&](R centre) {
            SumPair<Sum> own = {};
            each([&](index_t, const Pack<T, WIDTH>& pack) {
                R sum = 0, squares = 0;
                UNROLLED
                for (int lane = 0; lane < WIDTH; ++lane) {
                    const R distance = value_of(pack[lane]) - centre;
                    sum += distance, squares = std::fma(distance, distance, squares);
                }
                own = own + SumPair<Sum>{sum, squares};
            });
            return own;
        };
        RowStatistics<R, CENTRED> found;
        Sum variance;
        if constexpr (CENTRED) {
            const R first = first_of(start);
            found.pivot = R(first + across_row(moments_about(first).first, Plus(), team) / size);
            const auto total = across_row(moments_about(found.pivot), Plus(), team);
            found.rest = R(total.first / size);
            variance = std::max<Sum>(total.second / size - Sum(found.rest) * found.rest, 0);
        } else {
            variance = across_row(moments_about(0).second, Plus(), team) / size;
        }
        found.scale = R(1 / std::sqrt(variance + Sum(epsilon)));
        if (row >= rows) continue;
        if (columns.first == 0) statistics[row] = found;
        each([&](index_t column, Pack<T, WIDTH> pack) {
            const auto gains = load<WIDTH>(gamma + column), shifts = load<WIDTH>(beta + column);
            keep(start + column, pack);
            UNROLLED
            for (int lane = 0; lane < WIDTH; ++lane) {
                const R normal = found.normalized(value_of(pack[lane])), gain = value_of(gains[lane]);
                pack[lane] = convert<T>(CENTRED ? std::fma(normal, gain, value_of(shifts[lane])) : normal * gain);
            }
            store_global(y + start + column, pack);
        });
    }
}

template <class T, class V, int WIDTH, int HELD, bool CENTRED>
void layer_norm(const T* x, const V* gamma, const V* beta, T* y, RowStatistics<Real<T>, CENTRED>* statistics,
                index_t rows, index_t size, int team, double epsilon) {
    normalize_rows<T, WIDTH, HELD, CENTRED>(
        [=](index_t at) { return load<WIDTH>(x + at); }, [=](index_t at) { return value_of(x[at]); },
        [](index_t, const Pack<T, WIDTH>&) {}, gamma, beta, y, statistics, rows, size, team, epsilon);
}

// Of a + b, which is rounded and stored as by a kernel of its own.
template <class T, class V, int WIDTH, int HELD, bool CENTRED>
void add_and_layer_norm(const T* a, const T* b, const V* gamma, const V* beta, T* y,
                        RowStatistics<Real<T>, CENTRED>* statistics, T* sums, index_t rows, index_t size, int team,
                        double epsilon) {
    const auto add = [](T first, T second) { return convert<T>(value_of(first) + value_of(second)); };
    const auto fetch = [=](index_t at) {
        auto pack = load<WIDTH>(a + at);
        const auto other = load<WIDTH>(b + at);
        UNROLLED
        for (int lane = 0; lane < WIDTH; ++lane) pack[lane] = add(pack[lane], other[lane]);
        return pack;
    };
    normalize_rows<T, WIDTH, HELD, CENTRED>(
        fetch, [=](index_t at) { return value_of(add(a[at], b[at])); },
        [=](index_t at, const Pack<T, WIDTH>& pack) { store_global(sums + at, pack); }, gamma, beta, y, statistics,
        rows, size, team, epsilon);
}

// Each block takes many rows, and leaves their terms of the gradients of gamma and beta in its row of `terms`.
// There are further columns only if the block is one team.
template <class T, class V, int WIDTH, int HELD, bool CENTRED>
void layer_norm_backward(const T* g, const T* x, const V* gamma, const RowStatistics<Real<T>, CENTRED>* statistics,
                         T* out, SumPair<Real<T>>* terms, index_t rows, index_t size, int team) {
    using R = Real<T>;
    using Terms = Pack<SumPair<R>, WIDTH>;
    using Packed = Pack<T, WIDTH>;
    const Columns<WIDTH, HELD> columns(size, team);
    terms += blockIdx.x * size;
    Pack<Terms, HELD> held_terms = {};
    for (const index_t column : columns.further()) store_global(terms + column, Terms{});
    for (const index_t row : team_stride(rows, team)) {
        const index_t start = std::min(row, rows - 1) * size;
        const auto gs = columns.fetch([&](index_t column) { return load<WIDTH>(g + start + column); });
        const auto xs = columns.fetch([&](index_t column) { return load<WIDTH>(x + start + column); });
        const auto found = statistics[std::min(row, rows - 1)];
        // Calls use(column, pack of g, pack of x, terms).
        const auto each = [&](bool changes_terms, auto use) {
            if (row >= rows) return;
            UNROLLED
            for (int turn = 0; turn < HELD; ++turn)
                if (columns.holds(turn)) use(columns.held(turn), gs[turn], xs[turn], held_terms[turn]);
            for (const index_t column : columns.further()) {
                Terms own = load<WIDTH>(terms + column);
                use(column, load<WIDTH>(g + start + column), load<WIDTH>(x + start + column), own);
                if (changes_terms) store_global(terms + column, own);
            }
        };
        SumPair<Partial<T>> total = {};
        each(true, [&](index_t column, const Packed& cotangents, const Packed& values, Terms& own) {
            const auto gains = load<WIDTH>(gamma + column);
            R sum = 0, moments = 0;
            UNROLLED
            for (int lane = 0; lane < WIDTH; ++lane) {
                const R cotangent = value_of(cotangents[lane]), gain = value_of(gains[lane]);
                const R moment = cotangent * found.normalized(value_of(values[lane]));
                own[lane] = {own[lane].first + moment, CENTRED ? own[lane].second + cotangent : 0};
                sum = std::fma(cotangent, gain, sum), moments = std::fma(moment, gain, moments);
            }
            total = total + SumPair<Partial<T>>{CENTRED ? sum : 0, moments};
        });
        total = across_row(total, Plus(), team);
        const R mean = R(total.first / size), projection = R(total.second / size);
        each(false, [&](index_t column, Packed pack, const Packed& values, Terms&) {
            const auto gains = load<WIDTH>(gamma + column);
            UNROLLED
            for (int lane = 0; lane < WIDTH; ++lane) {
                const R centred = value_of(pack[lane]) * value_of(gains[lane]) - mean;
                const R normal = found.normalized(value_of(values[lane]));
                pack[lane] = convert<T>(std::fma(normal, -projection, centred) * found.scale);
            }
            store_global(out + start + column, pack);
        });
    }
    UNROLLED
    for (int turn = 0; turn < HELD; ++turn) {
        add_down_block(held_terms[turn], team);
        if (threadIdx.x < team && columns.holds(turn)) store_global(terms + columns.held(turn), held_terms[turn]);
    }
}

// Adds up the rows of a dense (chunks, size). `lanes` columns lie side by side in a block.
template <class V, bool CENTRED>
void sum_terms(const SumPair<Real<V>>* terms, V* gamma_gradient, V* beta_gradient, index_t chunks, index_t size,
               int lanes) {
    for (const index_t block : block_stride(ceil_div(size, lanes))) {
        const index_t column = block * lanes + threadIdx.x % lanes;
        Pack<SumPair<double>, 1> total = {};
        in_batches<4>(
            Range{threadIdx.x / lanes, blockDim.x / lanes, column < size ? chunks : 0},
            [&](index_t chunk) { return terms[chunk * size + column]; },
            [&](index_t, SumPair<Real<V>> term) { total[0] = total[0] + SumPair<double>{term.first, term.second}; });
        add_down_block(total, lanes);
        if (threadIdx.x >= lanes || column >= size) continue;
        gamma_gradient[column] = convert<V>(total[0].first);
        if (CENTRED) beta_gradient[column] = convert<V>(total[0].second);
    }
}
