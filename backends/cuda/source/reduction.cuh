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

// From (outer, size, inner) to (outer, chunks, inner), where sizes count packs of WIDTH elements. A pack lies along the
// last axis, and has as many COLUMNS, or lies along the middle one and has one. No chunk is shorter than a team, and
// `elements` is called once for each pack, since it may store other results.
template <class Reducer, int WIDTH, int COLUMNS, class Elements, class Stored>
void reduce(Elements elements, Stored* out, Indices<6> sizes) {
    using Partial = typename Reducer::Partial;
    constexpr int ROWS = WIDTH / COLUMNS;
    const index_t size = sizes[1], inner = sizes[2], chunks = sizes[3], results = sizes[0] * chunks * inner;
    const int lanes = int(sizes[4]), team = int(sizes[5]), own = threadIdx.x, member = own / lanes % team;
    const index_t per_block = blockDim.x / team, whole = size / chunks, longer = size % chunks;
    const auto combine = [](Pack<Partial, COLUMNS> a, const Pack<Partial, COLUMNS>& b) {
        UNROLLED
        for (int column = 0; column < COLUMNS; ++column) a[column] = Reducer::combine(a[column], b[column]);
        return a;
    };
    const auto started = [](const auto& pack, index_t row) {
        Pack<Partial, COLUMNS> partials;
        UNROLLED
        for (int lane = 0; lane < WIDTH; ++lane) {
            const Partial next = Reducer::start(pack[lane], row * ROWS + lane / COLUMNS);
            partials[lane % COLUMNS] = lane < COLUMNS ? next : Reducer::combine(partials[0], next);
        }
        return partials;
    };
    for (const index_t block : block_stride(ceil_div(results, per_block))) {
        const index_t result = block * per_block + own / (lanes * team) * lanes + own % lanes;
        Pack<Partial, COLUMNS> partials = {};
        if (result < results) {
            const index_t chunk = result / inner % chunks, base = result / inner / chunks * size * inner + result % inner;
            const index_t begin = chunk * whole + std::min(chunk, longer), end = begin + whole + (chunk < longer);
            for (index_t row = begin + member; row < end; row += team) {
                const auto next = started(elements((base + row * inner) * WIDTH), row);
                partials = row == begin + member ? next : combine(partials, next);
            }
        }
        UNROLLED
        for (int column = 0; column < COLUMNS; ++column) {
            const auto both = [](Partial a, Partial b) { return Reducer::combine(a, b); };
            const Partial partial = across_team(partials[column], both, team, lanes);
            if (result < results && member == 0) out[result * COLUMNS + column] = convert<Stored>(Reducer::finish(partial));
        }
    }
}
