// Reductions. A reducer has a `Partial` result that it starts from one element, combines, and turns into a `Result`.

template <class T>
using ValueOf = decltype(value_of(T()));

template <class T>
ALWAYS_INLINE bool is_nan(T a) {
    if constexpr (IS_COMPLEX<T>) return a.real != a.real || a.imag != a.imag;
    else return a != a;
}

template <class T>
ALWAYS_INLINE bool is_above(T a, T b) {
    if constexpr (IS_COMPLEX<T>) return a.real > b.real || (a.real == b.real && a.imag > b.imag);
    else return a > b;
}

// Sums and products are 64 bits wide, and integers wrap.
template <class T, bool MULTIPLIES>
struct Accumulation {
    using Real = std::conditional_t<std::is_floating_point_v<ValueOf<T>>, double, std::uint64_t>;
    using Partial = std::conditional_t<IS_COMPLEX<T>, Complex<double>, Real>;
    using Result = Partial;

    static ALWAYS_INLINE Partial start(T element, index_t) { return convert<Partial>(element); }
    static ALWAYS_INLINE Result finish(Partial partial) { return partial; }
    static ALWAYS_INLINE Partial combine(Partial a, Partial b) {
        if constexpr (!IS_COMPLEX<T>) return MULTIPLIES ? a * b : a + b;
        else if constexpr (MULTIPLIES) return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
        else return {a.real + b.real, a.imag + b.imag};
    }
};

// The first NaN wins, and otherwise the first extreme.
template <class T, bool LARGEST, bool GIVES_POSITION>
struct Extreme {
    struct Partial {
        T element;
        index_t position;
    };
    using Result = std::conditional_t<GIVES_POSITION, index_t, T>;

    static ALWAYS_INLINE Partial start(T element, index_t position) { return {element, position}; }
    static ALWAYS_INLINE Result finish(Partial partial) {
        if constexpr (GIVES_POSITION) return partial.position;
        else return partial.element;
    }
    static ALWAYS_INLINE Partial combine(Partial a, Partial b) {
        const Partial early = a.position < b.position ? a : b, late = a.position < b.position ? b : a;
        const auto old = value_of(early.element), next = value_of(late.element);
        return !is_nan(old) && (is_nan(next) || (LARGEST ? is_above(next, old) : is_above(old, next))) ? late : early;
    }
};

template <class T> using SumOf = Accumulation<T, false>;
template <class T> using ProdOf = Accumulation<T, true>;
template <class T> using MaxOf = Extreme<T, true, false>;
template <class T> using MinOf = Extreme<T, false, false>;
template <class T> using ArgmaxOf = Extreme<T, true, true>;
template <class T> using ArgminOf = Extreme<T, false, true>;

// Where the blocks that share results leave their parts, and count themselves.
struct MeetingPlace {
    int arrived[1024];
    index_t words[1];  // and many more
};

// Whether this block is the last of `count` to get here. It then sees what the others have written.
ALWAYS_INLINE bool arrives_last(int* arrived, int count) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicAdd(arrived, 1) == count - 1;
        if (is_last) *arrived = 0;
    }
    __syncthreads();
    __threadfence();
    return is_last;
}

// Past this multiprocessor's cache, which may hold an older state of the line.
template <class T>
ALWAYS_INLINE T load_fresh(const T* from) {
    Pack<index_t, sizeof(T) / 8> words;
    UNROLLED
    for (int at = 0; at < sizeof(T) / 8; ++at) words[at] = reinterpret_cast<const volatile index_t*>(from)[at];
    return reinterpret<T>(words);
}

// The partial results of some columns, or of nothing yet.
template <class Reducer, int COLUMNS>
struct Partials {
    Pack<typename Reducer::Partial, COLUMNS> values;
    bool is_started;

    ALWAYS_INLINE void take(const Partials& next) {
        if (!next.is_started) return;
        UNROLLED
        for (int column = 0; column < COLUMNS; ++column)
            values[column] = is_started ? Reducer::combine(values[column], next.values[column]) : next.values[column];
        is_started = true;
    }
    ALWAYS_INLINE void share(int team, int lanes) {
        const auto both = [](Partials a, const Partials& b) { return a.take(b), a; };
        *this = across_team(*this, both, team, lanes);
    }
};

// From (outer, size, inner) to (outer, inner), where sizes count packs of WIDTH elements. A pack lies along the last
// axis, and has as many COLUMNS, or lies along the middle one and has one. `elements` is called once for each pack,
// since it may store other results. Of the blocks that share an axis's chunks, the last adds them up in a fixed order.
template <class Reducer, int WIDTH, int COLUMNS, class Elements, class Stored>
void reduce(Elements elements, Stored* out, MeetingPlace* place, Indices<6> sizes) {
    using Own = Partials<Reducer, COLUMNS>;
    constexpr int ROWS = WIDTH / COLUMNS;
    const index_t size = sizes[1], inner = sizes[2], chunks = sizes[3], results = sizes[0] * inner;
    const int lanes = int(sizes[4]), team = int(sizes[5]), thread = threadIdx.x, member = thread / lanes % team;
    const index_t per_block = blockDim.x / team, groups = ceil_div(results, per_block), rows = ceil_div(size, chunks);
    const auto started = [](const auto& pack, index_t row) {
        Own own{{}, true};
        UNROLLED
        for (int lane = 0; lane < WIDTH; ++lane) {
            const auto next = Reducer::start(pack[lane], row * ROWS + lane / COLUMNS);
            own.values[lane % COLUMNS] = lane < COLUMNS ? next : Reducer::combine(own.values[0], next);
        }
        return own;
    };
    for (const index_t block : block_stride(groups * chunks)) {
        const index_t group = block % groups, chunk = block / groups;
        const index_t result = group * per_block + thread / (lanes * team) * lanes + thread % lanes;
        const index_t base = result / inner * size * inner + result % inner;
        const bool has_result = result < results;
        Own own = {};
        for (const index_t row : Range{chunk * rows + member, team, has_result ? std::min((chunk + 1) * rows, size) : 0})
            own.take(started(elements((base + row * inner) * WIDTH), row));
        own.share(team, lanes);
        if (chunks > 1) {
            Own* parts = reinterpret_cast<Own*>(place->words);
            if (has_result && member == 0) parts[chunk * results + result] = own;
            if (!arrives_last(place->arrived + group, int(chunks))) continue;
            own = {};
            for (const index_t each : Range{member, team, has_result ? chunks : 0})
                own.take(load_fresh(parts + each * results + result));
            own.share(team, lanes);
        }
        UNROLLED
        for (int column = 0; column < COLUMNS; ++column)
            if (has_result && member == 0) out[result * COLUMNS + column] = convert<Stored>(Reducer::finish(own.values[column]));
    }
}
