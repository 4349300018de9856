// Softmax and its relatives over the rows of a dense (rows, classes). A team of threads shares each row, and one that
// goes over it twice finds it in the cache.

// A thread's share of a row: aligned packs, and the single elements before and after them.
template <int WIDTH>
struct RowShare {
    index_t row, start, size;
    int team, member;

    // Calls use(offset, pack of a, pack of b).
    template <class T, class Use>
    ALWAYS_INLINE void each(const T* a, const T* b, Use use) const {
        const index_t head = std::min(-start & (WIDTH - 1), size), body = (size - head) & -WIDTH;
        using Packs = std::pair<Pack<T, WIDTH>, Pack<T, WIDTH>>;
        in_batches<4>(
            Range{start + head + member * WIDTH, team * WIDTH, start + head + body},
            [&](index_t at) { return Packs{load<WIDTH>(a + at), load<WIDTH>(b + at)}; },
            [&](index_t at, const Packs& packs) { use(at, packs.first, packs.second); });
        for (const index_t single : Range{member, team, size - body}) {
            const index_t at = start + single + (single < head ? 0 : body);
            use(at, load<1>(a + at), load<1>(b + at));
        }
    }
    template <class T, class Use>
    ALWAYS_INLINE void each(const T* a, Use use) const {
        each(a, a, [&](index_t at, const auto& pack, const auto&) { use(at, pack); });
    }
};

// All threads of a block take part, and those beyond the last row get an empty one.
template <int WIDTH, class Work>
ALWAYS_INLINE void for_each_row(index_t rows, index_t classes, int team, Work work) {
    for (const index_t row : team_stride(rows, team))
        work(RowShare<WIDTH>{row, row * classes, row < rows ? classes : 0, team, int(threadIdx.x) & (team - 1)});
}

// Stores function(lane) for each lane of a pack like the one given.
template <class Out, class T, int COUNT, class Function>
ALWAYS_INLINE void store_like(Out* to, const Pack<T, COUNT>&, Function function) {
    Pack<Out, COUNT> result;
    UNROLLED
    for (int lane = 0; lane < COUNT; ++lane) result[lane] = convert<Out>(function(lane));
    store_global(to, result);
}

// Powers of two take a third of the instructions, and what the product rounds away is far below 16 bits.
template <class T>
ALWAYS_INLINE Real<T> exponential(Real<T> x) {
    if constexpr (IS_16_BIT_FLOAT<T>) return std::exp2(x * 1.44269504f);
    else return std::exp(x);
}

// A row's maximum and the sum of exp(x - maximum), in one pass (Milakov and Gimelshein, "Online normalizer
// calculation for softmax", 2018). A NaN shows in the sum.
template <class T>
struct Normalizer {
    // The lowest finite value, so that its difference from minus infinity is no NaN.
    Real<T> peak = sizeof(T) == 8 ? -0x1.fffffffffffffp1023 : -0x1.fffffep127;
    Partial<T> sum = 0;

    template <int WIDTH>
    ALWAYS_INLINE Normalizer(const T* x, const RowShare<WIDTH>& share) {
        share.each(x, [&](index_t, const auto& pack) { add(pack); });
        raise_to(across_row(peak, [](Real<T> a, Real<T> b) { return std::fmax(a, b); }, share.team));
        sum = across_row(sum, Plus(), share.team);
    }
    ALWAYS_INLINE void raise_to(Real<T> higher) {
        sum *= exponential<T>(peak - higher);
        peak = higher;
    }
    template <int COUNT>
    ALWAYS_INLINE void add(const Pack<T, COUNT>& pack) {
        Real<T> highest = peak;
        UNROLLED
        for (int lane = 0; lane < COUNT; ++lane) highest = std::fmax(highest, value_of(pack[lane]));
        raise_to(highest);
        Partial<T> part = weight(pack[0]);
        UNROLLED
        for (int lane = 1; lane < COUNT; ++lane) part += weight(pack[lane]);
        sum += part;
    }
    ALWAYS_INLINE Real<T> weight(T logit) const { return exponential<T>(value_of(logit) - peak); }
};

template <class T, int WIDTH, bool LOGARITHM>
void softmax(const T* x, T* out, index_t rows, index_t classes, int team) {
    for_each_row<WIDTH>(rows, classes, team, [&](const RowShare<WIDTH>& share) {
        const Normalizer<T> normalizer(x, share);
        const Real<T> factor = Real<T>(LOGARITHM ? std::log(normalizer.sum) : 1 / normalizer.sum);
        share.each(x, [&](index_t at, const auto& pack) {
            store_like(out + at, pack, [&](int lane) {
                if (LOGARITHM) return value_of(pack[lane]) - normalizer.peak - factor;
                return normalizer.weight(pack[lane]) * factor;
            });
        });
    });
}

template <class T, int COUNT>
ALWAYS_INLINE constexpr int count_of(const Pack<T, COUNT>&) { return COUNT; }

// `y` is the result of the forward pass.
template <class T, int WIDTH, bool LOGARITHM>
void softmax_backward(const T* g, const T* y, T* out, index_t rows, index_t classes, int team) {
    for_each_row<WIDTH>(rows, classes, team, [&](const RowShare<WIDTH>& share) {
        Partial<T> own = 0;
        share.each(g, y, [&](index_t, const auto& gs, const auto& ys) {
            UNROLLED
            for (int lane = 0; lane < count_of(gs); ++lane)
                own += value_of(gs[lane]) * (LOGARITHM ? 1 : value_of(ys[lane]));
        });
        const Real<T> total = Real<T>(across_row(own, Plus(), team));
        share.each(g, y, [&](index_t at, const auto& gs, const auto& ys) {
            store_like(out + at, gs, [&](int lane) {
                const Real<T> cotangent = value_of(gs[lane]), result = value_of(ys[lane]);
                return LOGARITHM ? cotangent - exponential<T>(result) * total : result * (cotangent - total);
            });
        });
    });
}

// Gives -1 for a label that is no class. As a double, one check covers fractions, NaN and range.
template <class Label>
ALWAYS_INLINE index_t class_of(const Label* labels, index_t row, index_t classes, Check check, bool reports = true) {
    const double label = convert<double>(labels[row]);
    if (label >= 0 && label < classes && label == std::floor(label)) return index_t(label);
    if (reports) check.report(row, label);
    return -1;
}

template <class T, int WIDTH, class Label, class Out>
void cross_entropy(const T* x, const Label* labels, Out* out, index_t rows, index_t classes, int team, Check check) {
    for_each_row<WIDTH>(rows, classes, team, [&](const RowShare<WIDTH>& share) {
        const Normalizer<T> normalizer(x, share);
        if (share.member != 0 || !share.size) return;
        const index_t label = class_of(labels, share.row, classes, check);
        Partial<T> loss = not_a_number<Partial<T>>();
        if (label >= 0)
            loss = Partial<T>(normalizer.peak) - value_of(x[share.start + label]) + std::log(normalizer.sum);
        out[share.row] = convert<Out>(loss);
    });
}

template <class T, int WIDTH, class Label, class G, class Out>
void cross_entropy_backward(const T* x, const Label* labels, const G* g, Out* out, index_t rows, index_t classes,
                            int team, Check check) {
    for_each_row<WIDTH>(rows, classes, team, [&](const RowShare<WIDTH>& share) {
        const Normalizer<T> normalizer(x, share);
        if (!share.size) return;
        const index_t label = class_of(labels, share.row, classes, check, share.member == 0);
        const auto clear = [&](index_t at, const auto& pack) { store_like(out + at, pack, [](int) { return 0.0f; }); };
        if (label < 0) return share.each(x, clear);
        const Real<T> cotangent = value_of(g[share.row]), scale = Real<T>(cotangent / normalizer.sum);
        const Real<T> at_label = Real<T>((normalizer.weight(x[share.start + label]) / normalizer.sum - 1) * cotangent);
        share.each(x, [&](index_t at, const auto& pack) {
            const int labelled = int(std::min<std::uint64_t>(share.start + label - at, WIDTH));
            store_like(out + at, pack, [&](int lane) {
                const Real<T> elsewhere = normalizer.weight(pack[lane]) * scale;
                return lane == labelled ? at_label : elsewhere;
            });
        });
    });
}

inline void label_mask(const double* labels, Bool* mask, index_t rows, index_t classes, Check check) {
    for (const index_t i : grid_stride(rows * classes))
        mask[i] = {class_of(labels, i / classes, classes, check) == i % classes};
}
