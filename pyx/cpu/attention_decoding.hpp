// Attention forwards for a few rows, which would leave most of a panel's lanes idle. It has no dropout.
//
// Scores are (rows, keys), and keys and values are read where they lie. Many keys are cut into parts for the threads.

namespace attention {

// A row's running softmax over some of the keys.
template <class T>
struct Running {
    T peak, sum;
    bool is_bad;
};

template <class T>
class Decoding {
public:
    Row rows[FEW_ATTENTION_ROWS];
    Running<T> running[FEW_ATTENTION_ROWS];

    explicit Decoding(const Operands<T>& operands) : operands(operands) {}

    const T* mixed(index_t row) const { return results[row]; }

    void run(index_t sample, index_t key_head, Span part) {
        operands.list_rows(rows, sample, key_head, {0, count});
        bool is_bad[FEW_ATTENTION_ROWS] = {};
        const auto address = [&](index_t at) INLINE_LAMBDA { return operands.query(rows[at]); };
        queries.read({0, count}, address, spec.query.last, T(spec.scale), is_bad);
        for (index_t row = 0; row < count; ++row) running[row] = {operands.LOWEST, 0, is_bad[row]};
        std::fill_n(results.data, count * results.pitch, T(0));
        for (index_t first = part.first; first < part.end; first += KEY_BLOCK) {
            Span block = part.within({first, first + KEY_BLOCK});
            const bool is_masked = operands.trim(block, rows, count);
            if (!block.is_empty()) attend(block, is_masked);
        }
    }

private:
    static constexpr int MOST_TILE_ROWS = 3, TILE_KEYS = 4;
    using Quad = typename VectorOf<T, TILE_KEYS>::type;

    const Operands<T>& operands;
    const Attention& spec = operands.spec;
    const index_t count = spec.queries * operands.group;
    Arena arena;
    const Tokens<T> queries{arena, count, spec.width};
    const Tokens<T> results{arena, count, spec.value_width}, increments{arena, count, spec.value_width};
    const Tokens<T> keys{arena, KEY_BLOCK, spec.width}, values{arena, KEY_BLOCK, spec.value_width};
    T* const scores = arena.take<T>(count * KEY_BLOCK);
    T* const weights = arena.take<T>(count * KEY_BLOCK);

    void attend(Span block, bool is_masked) {
        const index_t size = block.size();
        bool is_bad[KEY_BLOCK] = {};
        if (spec.key.last == 1 && spec.width % LANES<T> == 0) {
            with_stored<T>(spec.stored_dtype, [&](auto stored) {
                const auto* first = operands.template token<decltype(stored)>(KEY, rows[0], block.first);
                compute_scores(first, spec.key.token, size);
            });
        } else {
            operands.read(keys, KEY, rows[0], block, is_bad);
            compute_scores(keys.data, keys.pitch, size);
        }
        T shrinkage[FEW_ATTENTION_ROWS];
        for (index_t row = 0; row < count; ++row) shrinkage[row] = weigh(row, block, is_masked);

        const bool lies_well = spec.value.last == 1 && spec.value_width % LANES<T> == 0;
        if (lies_well)
            with_stored<T>(spec.stored_dtype, [&](auto stored) {
                mix(operands.template token<decltype(stored)>(VALUE, rows[0], block.first), spec.value.token, size);
            });
        if (!lies_well || !are_increments_finite()) {  // which a hidden value may be the cause of
            operands.read(values, VALUE, rows[0], block, is_bad);
            mix(values.data, values.pitch, size);
        }
        const bool has_bad = std::memchr(is_bad, true, size);
        for (index_t row = 0; row < count; ++row) {
            for (index_t key = 0; has_bad && key < size; ++key)
                running[row].is_bad |= is_bad[key] && scores[row * KEY_BLOCK + key] != -INFINITE<T>;
            T *const result = results[row], *const increment = increments[row];
            for (index_t at = 0; at < results.padded_width; at += LANES<T>)
                store(result + at, multiply_add(load(result + at), splat(shrinkage[row]), load(increment + at)));
        }
    }

    static ALWAYS_INLINE void store_sums_of_lanes(T* to, const Vec<T> (&vectors)[TILE_KEYS]) {
        Quad quads[TILE_KEYS] = {};
        UNROLLED
        for (int key = 0; key < TILE_KEYS; ++key) {
            if constexpr (LANES<T> < TILE_KEYS) {
                quads[key] = Quad{vectors[key][0], vectors[key][1]};
            } else {
                Quad parts[LANES<T> / TILE_KEYS];
                std::memcpy(parts, &vectors[key], sizeof parts);
                quads[key] = parts[0];
                UNROLLED
                for (int part = 1; part < LANES<T> / TILE_KEYS; ++part) quads[key] += parts[part];
            }
        }
        const auto& [a, b, c, d] = quads;
        const Quad ab = Quad{a[0], b[0], a[1], b[1]} + Quad{a[2], b[2], a[3], b[3]};
        const Quad cd = Quad{c[0], d[0], c[1], d[1]} + Quad{c[2], d[2], c[3], d[3]};
        const Quad sums = Quad{ab[0], ab[1], cd[0], cd[1]} + Quad{ab[2], ab[3], cd[2], cd[3]};
        std::memcpy(to, &sums, sizeof sums);
    }

    template <int ROWS, class S>
    __attribute__((noinline)) void score_rows(index_t first_row, const S* from, index_t pitch, index_t size) const {
        const Tokens<T> own = queries;
        T* const to = scores + first_row * KEY_BLOCK;
        for (index_t first = 0; first < size; first += TILE_KEYS) {
            Vec<T> sums[ROWS][TILE_KEYS];
            const S* tokens[TILE_KEYS];
            UNROLLED
            for (int key = 0; key < TILE_KEYS; ++key) {
                tokens[key] = from + std::min(first + key, size - 1) * pitch;
                UNROLLED
                for (int row = 0; row < ROWS; ++row) sums[row][key] = Vec<T>{};
            }
            for (index_t at = 0; at < own.padded_width; at += LANES<T>) {
                UNROLLED
                for (int key = 0; key < TILE_KEYS; ++key) {
                    const Vec<T> vector = load_as<T>(tokens[key] + at);
                    UNROLLED
                    for (int row = 0; row < ROWS; ++row)
                        sums[row][key] = multiply_add(vector, load(own[first_row + row] + at), sums[row][key]);
                }
            }
            UNROLLED
            for (int row = 0; row < ROWS; ++row) store_sums_of_lanes(to + row * KEY_BLOCK + first, sums[row]);
        }
    }

    template <class S>
    void compute_scores(const S* from, index_t pitch, index_t size) const {
        index_t row = 0;
        for (; row + MOST_TILE_ROWS <= count; row += MOST_TILE_ROWS)
            score_rows<MOST_TILE_ROWS>(row, from, pitch, size);
        if (count - row == 2) score_rows<2>(row, from, pitch, size);
        if (count - row == 1) score_rows<1>(row, from, pitch, size);
    }

    // Turns a row's scores into weights, and returns the factor for the earlier ones.
    T weigh(index_t row, Span block, bool is_masked) {
        T *const own = scores + row * KEY_BLOCK, *const to = weights + row * KEY_BLOCK;
        const index_t lanes = rounded_up(block.size(), LANES<T>);
        const bool has_terms = is_masked || spec.has_bias;
        if (has_terms) operands.read_terms(to, rows[row], block, is_masked);
        const Span seen = rows[row].keys.within(block);
        const T first = T(seen.first - block.first), end = T(seen.end - block.first), earlier = running[row].peak;
        Vec<T> places, peaks = splat(earlier), sums{};
        for (int lane = 0; lane < LANES<T>; ++lane) places[lane] = lane;
        for (index_t at = 0; at < lanes; at += LANES<T>, places += LANES<T>) {
            Vec<T> score = load(own + at);
            score += score - score;  // an infinite key must not pass for a hidden one
            if (has_terms) score = operands.with_terms(score, load(to + at));
            score = (places >= first) & (places < end) ? score : splat(-INFINITE<T>);
            store(own + at, score);
            peaks = Math<T>::at_least(peaks, score);
        }
        const T peak = fold<T>(peaks, [](auto a, auto b) INLINE_LAMBDA { return a > b ? a : b; });
        for (index_t at = 0; at < lanes; at += LANES<T>) {
            const Vec<T> weight = decayed<T>(load(own + at) - peak);
            store(to + at, weight);
            sums += weight;
        }
        const T factor = decayed<T>(splat(earlier - peak))[0];
        running[row].peak = peak;
        running[row].sum = running[row].sum * factor + sum_of_lanes<T>(sums);
        return factor;
    }

    template <class S>
    void mix(const S* from, index_t pitch, index_t size) const {
        const Product<T, S> product{weights, KEY_BLOCK, 1, from, pitch, size, increments.data, increments.pitch};
        if (count == 1) product.template compute<1, 8>(1, spec.value_width);
        else product.template compute<MOST_TILE_ROWS, 4>(count, spec.value_width);
    }

    // Every row has met every value, be it with a weight of zero, so the first tells.
    bool are_increments_finite() const {
        Vec<T> taint{};
        for (index_t at = 0; at < increments.padded_width; at += LANES<T>) taint += load(increments[0] + at) * 0;
        return sum_of_lanes<T>(taint) == 0;
    }
};

template <class T>
void run_decoding(const Operands<T>& operands) {
    constexpr index_t FEWEST_KEYS = 2 * KEY_BLOCK, MOST_PARTS = 16;
    struct Part {
        index_t sample, key_head;
        Span keys;
        bool is_first, is_last;
    };
    const Attention& spec = operands.spec;
    const index_t count = spec.queries * operands.group, width = rounded_up(spec.value_width, LANES<T>);
    std::vector<Part> parts;
    index_t work = 0;
    for (index_t sample = 0; sample < spec.batch; ++sample) {
        Span all;
        for (index_t query = 0; query < spec.queries; ++query) all = all.hull(operands.keys_of(sample, query));
        const index_t cuts = std::clamp<index_t>(all.size() / FEWEST_KEYS, 1, MOST_PARTS);
        const auto edge = [&](index_t cut) { return all.first + all.size() * cut / cuts; };
        for (index_t key_head = 0; key_head < spec.key_heads; ++key_head)
            for (index_t cut = 0; cut < cuts; ++cut)
                parts.push_back({sample, key_head, {edge(cut), edge(cut + 1)}, cut == 0, cut == cuts - 1});
        work += spec.key_heads * operands.work(count, all.size());
    }
    const index_t total = parts.size(), kept = total > spec.batch * spec.key_heads ? total * count : 0;
    std::vector<Running<T>> running(kept);
    std::vector<T> mixed(kept * width);
    parallel_ranges(total, work / total, [&](index_t begin, index_t end) {
        Decoding<T> decoding(operands);
        for (index_t at = begin; at < end; ++at) {
            decoding.run(parts[at].sample, parts[at].key_head, parts[at].keys);
            for (index_t row = 0; row < count; ++row) {
                const Running<T>& own = decoding.running[row];
                if (parts[at].is_first && parts[at].is_last) {
                    operands.finish(decoding.rows[row], decoding.mixed(row), own.peak, own.sum, own.is_bad);
                } else {
                    running[at * count + row] = own;
                    std::copy_n(decoding.mixed(row), width, mixed.data() + (at * count + row) * width);
                }
            }
        }
    });

    // Each part takes in the one before it.
    for (index_t at = 0; at < total; ++at) {
        if (parts[at].is_first) continue;
        Row rows[FEW_ATTENTION_ROWS];
        operands.list_rows(rows, parts[at].sample, parts[at].key_head, {0, count});
        for (index_t row = 0; row < count; ++row) {
            Running<T>& own = running[at * count + row];
            const Running<T>& earlier = running[(at - 1) * count + row];
            const T peak = std::max(own.peak, earlier.peak);
            const Vec<T> factor = decayed<T>(splat(own.peak - peak));
            const Vec<T> shrinkage = decayed<T>(splat(earlier.peak - peak));
            own = {peak, own.sum * factor[0] + earlier.sum * shrinkage[0], own.is_bad || earlier.is_bad};
            T* const to = mixed.data() + (at * count + row) * width;
            for (index_t lane = 0; lane < width; lane += LANES<T>)
                store(to + lane, load(to + lane) * factor + load(to - count * width + lane) * shrinkage);
            if (parts[at].is_last) operands.finish(rows[row], to, own.peak, own.sum, own.is_bad);
        }
    }
}

}  // namespace attention

template <class T>
void run_attention(const Attention& spec, char** data) {
    const attention::Operands<T> operands{spec, data};
    if (spec.mode == ATTENTION_FORWARD) attention::run_forward(operands);
    else if (spec.mode == ATTENTION_DECODING) attention::run_decoding(operands);
    else attention::run_backward(operands);
}
