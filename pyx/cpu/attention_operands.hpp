// What the kernels of attention share: who sees which keys, and reading tokens, masks, biases and dropout's draws.
// data: as `Position` lists them. One that the spec does not have is never read.
//
// A row is one head of one query. The heads that share a key head are neighbouring rows, and so share their reads too.

namespace attention {

constexpr index_t KEY_BLOCK = 96, MOST_ROWS = 256;

enum Position {
    QUERY, KEY, VALUE, STARTS, STOPS, MASK, BIAS, RANDOM_KEY, OUT, STATISTICS,
    COTANGENT, QUERY_GRADIENT, KEY_GRADIENT, VALUE_GRADIENT, BIAS_GRADIENT  // only backwards
};

constexpr index_t rounded_up(index_t count, index_t unit) { return ceil_div(count, unit) * unit; }

struct Span {
    index_t first = 0, end = 0;

    index_t size() const { return end - first; }
    bool is_empty() const { return end <= first; }
    bool covers(Span other) const { return first <= other.first && other.end <= end; }
    bool operator==(Span other) const { return first == other.first && end == other.end; }
    Span within(Span other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
    Span hull(Span other) const {
        if (is_empty() || other.is_empty()) return is_empty() ? other : *this;
        return {std::min(first, other.first), std::max(end, other.end)};
    }
};

struct Row {
    index_t sample, head, query;
    Span keys;

    index_t offset(const AttentionStrides& strides) const {
        return sample * strides.sample + head * strides.head + query * strides.token;
    }
};

// Rows of one sample that go through the keys together, for each key head.
struct RowGroup {
    index_t sample;
    Span rows, keys;
};

// Hands out the thread's scratch space.
class Arena {
public:
    template <class T>
    T* take(index_t count) {
        return reinterpret_cast<T*>(std::exchange(next_, next_ + rounded_up(count * sizeof(T), 64)));
    }

private:
    char* next_ = thread_scratch();
};

// Calls body with a value of the type that is stored, which is T or narrower.
template <class T, class Body>
ALWAYS_INLINE void with_stored(int dtype, Body body) {
    if constexpr (std::is_same_v<T, float>) {
        if (dtype == FLOAT16) return body(Half());
        if (dtype == BFLOAT16) return body(BFloat16());
    }
    body(T());
}

// The processor does not foresee the jumps between the tokens of one head.
constexpr index_t TOKENS_AHEAD = 8;

template <class S>
ALWAYS_INLINE void prefetch_token(const S* token, index_t width) {
    for (index_t at = 0; at < width; at += 64 / sizeof(S)) __builtin_prefetch(token + at);
}

// Copies a token, with zeros up to a whole vector. The result has a bit set unless all of it is finite.
template <class T, class S>
ALWAYS_INLINE Vec<Bits<T>> copy_token(T* to, const S* from, index_t step, index_t width, T factor) {
    Vec<Bits<T>> taint{};
    const auto put = [&](index_t at, Vec<T> vector) INLINE_LAMBDA {
        vector *= factor;
        store(to + at, vector);
        taint |= Vec<Bits<T>>(vector - vector);
    };
    index_t at = 0;
    if (step == 1) {
        for (; at + LANES<T> <= width; at += LANES<T>) put(at, load_as<T>(from + at));
        if constexpr (std::is_same_v<T, S>)
            if (at < width) return put(at, load(from + at, width - at)), taint;
    }
    for (; at < width; at += LANES<T>) {
        T lanes[LANES<T>] = {};
        const index_t count = std::min<index_t>(LANES<T>, width - at);
        NOT_UNROLLED
        for (index_t lane = 0; lane < count; ++lane) lanes[lane] = value_of(from[(at + lane) * step]);
        put(at, load(lanes));
    }
    return taint;
}

// Tokens in the scratch space. Zero times NaN is NaN, so those that are not finite become zeros, and are flagged.
template <class T>
struct Tokens {
    T* data;
    index_t width, padded_width, pitch;

    // A pitch of an odd number of cache lines spreads a column over the whole cache.
    Tokens(Arena& arena, index_t count, index_t width)
        : width(width), padded_width(rounded_up(width, LANES<T>)), pitch((ceil_div(width, LINE) | 1) * LINE) {
        data = arena.take<T>(count * pitch);
    }

    T* operator[](index_t token) const { return data + token * pitch; }

    // Fills the places in `span` from address(place), and returns whether it flagged any.
    template <class Address>
    bool read(Span span, Address address, index_t step, T factor, bool* is_bad) const {
        const Tokens own = *this;  // which no store can change
        Vec<Bits<T>> taint{};
        for (index_t at = span.first; at < span.end; ++at) {
            if (at + TOKENS_AHEAD < span.end) prefetch_token(address(at + TOKENS_AHEAD), own.width);
            taint |= copy_token(own[at], address(at), step, own.width, factor);
        }
        if (!fold<Bits<T>>(taint, [](auto a, auto b) INLINE_LAMBDA { return a | b; })) return false;
        for (index_t at = span.first; at < span.end; ++at) {
            if (std::all_of(own[at], own[at] + width, [](T x) { return std::isfinite(x); })) continue;
            std::fill_n(own[at], width, T(0));
            is_bad[at] = true;
        }
        return true;
    }

private:
    static constexpr index_t LINE = 64 / sizeof(T);
};

template <class T>
ALWAYS_INLINE void store_scaled(T* to, const T* from, index_t width, T factor) {
    for_each_vector<T>(width, [=](index_t at, index_t lanes) INLINE_LAMBDA {
        store(to + at, load(from + at) * factor, lanes);
    });
}

// What each row keeps for backward. The two stay apart, since a large bias would swallow the logarithm of the sum.
template <class T>
struct Statistics {
    T peak, inverse_sum;  // which is 0 if the row sees no key, and NaN if it sees what is not finite
};

template <class T>
struct Operands {
    // Where a row's peak starts, so that subtracting it from a hidden score is not NaN.
    static constexpr T LOWEST = std::numeric_limits<T>::lowest();
    static constexpr T NOT_A_NUMBER = std::numeric_limits<T>::quiet_NaN();

    const Attention& spec;
    char** data;
    const index_t group = spec.heads / spec.key_heads;

    template <class S>
    S* operand(Position position) const { return reinterpret_cast<S*>(data[position]); }
    const T* query(const Row& row) const { return operand<T>(QUERY) + row.offset(spec.query); }
    const std::uint8_t* mask(const Row& row) const { return operand<std::uint8_t>(MASK) + row.offset(spec.mask); }

    // Among the dense (batch, heads, queries).
    index_t position(const Row& row) const { return (row.sample * spec.heads + row.head) * spec.queries + row.query; }

    Span keys_of(index_t sample, index_t query) const {
        const Row row{sample, 0, query};
        Span keys{0, spec.keys};
        if (spec.has_starts) keys.first = std::max(keys.first, operand<index_t>(STARTS)[row.offset(spec.starts)]);
        if (spec.has_stops) keys.end = std::min(keys.end, operand<index_t>(STOPS)[row.offset(spec.stops)]);
        return keys.is_empty() ? Span{} : keys;
    }

    void list_rows(Row* rows, index_t sample, index_t key_head, Span span) const {
        index_t query = span.first / group, member = span.first % group;
        for (index_t at = 0; at < span.size(); ++at) {
            rows[at] = {sample, key_head * group + member, query, keys_of(sample, query)};
            if (++member == group) member = 0, ++query;
        }
    }

    // A group ends where the keys of the next query lie apart from its own, as they do between packed sequences.
    std::vector<RowGroup> row_groups(index_t most_rows) const {
        std::vector<RowGroup> groups;
        for (index_t sample = 0; sample < spec.batch; ++sample) {
            RowGroup open{sample};
            const auto close = [&] {
                groups.push_back(open);
                open = {sample, {open.rows.end, open.rows.end}};
            };
            for (index_t query = 0; query < spec.queries; ++query) {
                const Span keys = keys_of(sample, query);
                if (open.keys.size() >= LANES<T> && keys.within(open.keys).is_empty()) close();
                for (const index_t end = (query + 1) * group; open.rows.end < end;) {
                    open.rows.end = std::min(end, open.rows.first + most_rows);
                    open.keys = open.keys.hull(keys);
                    if (open.rows.size() == most_rows) close();
                }
            }
            if (!open.rows.is_empty()) close();
        }
        return groups;
    }

    // In the unit of parallel_ranges.
    index_t work(index_t rows, index_t keys) const {
        return (rows + 4) * (keys + 8) * (spec.width + spec.value_width) / 16;
    }

    index_t work(const std::vector<RowGroup>& groups) const {
        index_t total = 0;
        for (const RowGroup& each : groups) total += work(each.rows.size(), each.keys.size());
        return total * spec.key_heads;
    }

    // Where a key or a value of the row's head lies.
    template <class S>
    const S* token(Position position, const Row& row, index_t key) const {
        const Row place{row.sample, row.head / group, key};
        return operand<S>(position) + place.offset(position == KEY ? spec.key : spec.value);
    }

    bool read(const Tokens<T>& tokens, Position position, const Row& row, Span keys, bool* is_bad) const {
        const AttentionStrides strides = position == KEY ? spec.key : spec.value;
        bool has_bad = false;
        with_stored<T>(spec.stored_dtype, [&](auto stored) {
            const auto* first = token<decltype(stored)>(position, row, keys.first);
            const auto address = [=](index_t at) INLINE_LAMBDA { return first + at * strides.token; };
            has_bad = tokens.read({0, keys.size()}, address, strides.last, 1, is_bad);
        });
        return has_bad;
    }

    // Calls body(place among the keys, byte of the mask).
    template <class Body>
    ALWAYS_INLINE void for_each_flag(const Row& row, Span keys, Body body) const {
        const index_t size = keys.size(), step = spec.mask.last;
        const std::uint8_t* const flags = mask(row) + keys.first * step;
        if (step == 1) {
            INDEPENDENT_ITERATIONS
            for (index_t key = 0; key < size; ++key) body(key, flags[key]);
        } else {
            for (index_t key = 0; key < size; ++key) body(key, flags[key * step]);
        }
    }

    // Drops the keys at both ends of a block that the mask hides from all these rows. Returns whether it hides others.
    bool trim(Span& keys, const Row* rows, index_t count) const {
        if (!spec.has_mask || keys.is_empty()) return false;
        const index_t size = keys.size();
        std::uint8_t most[KEY_BLOCK] = {}, least[KEY_BLOCK];
        std::memset(least, 1, sizeof least);
        for (index_t at = 0; at < count; ++at) {
            if (at && mask(rows[at]) == mask(rows[at - 1])) continue;
            for_each_flag(rows[at], keys, [&](index_t key, std::uint8_t flag) INLINE_LAMBDA {
                most[key] |= flag;
                least[key] = flag < least[key] ? flag : least[key];
            });
        }
        Span seen{0, size};
        while (!seen.is_empty() && !most[seen.first]) ++seen.first;
        while (!seen.is_empty() && !most[seen.end - 1]) --seen.end;
        keys = {keys.first + seen.first, keys.first + seen.end};
        return std::memchr(least + seen.first, 0, seen.size());
    }

    // What is added to a row's scores: the bias, and minus infinity where the mask hides a key.
    void read_terms(T* terms, const Row& row, Span keys, bool is_masked) const {
        const index_t size = keys.size();
        if (spec.has_bias) {
            with_stored<T>(spec.bias_dtype, [&](auto stored) {
                const auto* bias = operand<decltype(stored)>(BIAS) + row.offset(spec.bias);
                copy_token(terms, bias + keys.first * spec.bias.last, spec.bias.last, size, T(1));
            });
        } else {
            std::fill_n(terms, rounded_up(size, LANES<T>), T(0));
        }
        if (!is_masked) return;
        for_each_flag(row, keys, [=](index_t key, std::uint8_t flag) INLINE_LAMBDA {
            const Bits<T> kept = -Bits<T>(flag != 0);  // since a branch would be hard to predict
            const Bits<T> term = reinterpret<Bits<T>>(terms[key]), hidden = reinterpret<Bits<T>>(-INFINITE<T>);
            terms[key] = reinterpret<T>((term & kept) | (hidden & ~kept));
        });
    }

    static ALWAYS_INLINE Vec<T> with_terms(Vec<T> scores, Vec<T> terms) {
        return terms == -INFINITE<T> ? terms : scores + terms;
    }

    bool sees_a_key(const Row& row) const {
        T terms[KEY_BLOCK];
        for (index_t first = row.keys.first; first < row.keys.end; first += KEY_BLOCK) {
            const Span keys = row.keys.within({first, first + KEY_BLOCK});
            read_terms(terms, row, keys, spec.has_mask);
            if (std::count(terms, terms + keys.size(), -INFINITE<T>) < keys.size()) return true;
        }
        return false;
    }

    // Stores the row's results. `mixed` is the sum of the values, with weights that add up to `sum`.
    void finish(const Row& row, const T* mixed, T peak, T sum, bool is_bad) const {
        T* out = operand<T>(OUT) + row.offset(spec.out);
        T inverse = 0;
        if (sum == 0 && !sees_a_key(row)) {  // or else all its scores have overflowed
            std::fill_n(out, spec.value_width, T(0));
        } else {
            inverse = is_bad || sum == 0 ? NOT_A_NUMBER : 1 / sum;
            store_scaled(out, mixed, spec.value_width, inverse);
        }
        operand<Statistics<T>>(STATISTICS)[position(row)] = {peak, inverse};
    }
};

// The draws that dropout would make on the whole matrix of weights. A block of them comes from one set of counters, so
// each slot keeps the last for the keys that follow.
template <class T>
class Draws {
public:
    Draws(const Operands<T>& operands, Arena& arena)
        : operands_(operands), slots_(arena.take<Slot>(MOST_ROWS)), draws_(random_key(), 1 - operands.spec.rate) {
        for (index_t slot = 0; operands.spec.rate > 0 && slot < MOST_ROWS; ++slot) slots_[slot].block = -1;
    }

    // The factors of the weights of a group's row `place`.
    void read(T* factors, const Row& row, index_t place, Span keys) const {
        const Attention& spec = operands_.spec;
        const T gain = spec.rate < 1 ? T(1 / (1 - spec.rate)) : 0;
        std::fill_n(factors, rounded_up(keys.size(), LANES<T>), T(0));
        // Short rows of one head share their blocks.
        Slot& slot = slots_[spec.keys <= KEY_BLOCK ? place % operands_.group : place];
        const Span seen = keys.within(row.keys);
        for (index_t key = seen.first; key < seen.end;) {
            const index_t position = operands_.position(row) * spec.keys + key, first = position % BERNOULLI_BLOCK;
            const index_t count = std::min(seen.end - key, BERNOULLI_BLOCK - first);
            draw(slot, position / BERNOULLI_BLOCK, {first, first + count});
            T* const to = factors + (key - keys.first);
            const std::uint8_t* const kept = slot.kept + first;
            INDEPENDENT_ITERATIONS
            for (index_t at = 0; at < count; ++at) to[at] = T(std::int32_t(kept[at])) * gain;
            key += count;
        }
    }

private:
    struct Slot {
        index_t block;
        unsigned drawn;  // a bit for each run of counters
        std::uint8_t kept[BERNOULLI_BLOCK];
    };

    const std::uint64_t* random_key() const {
        static constexpr std::uint64_t UNUSED[2] = {};
        return operands_.spec.rate > 0 ? operands_.template operand<std::uint64_t>(RANDOM_KEY) : UNUSED;
    }

    void draw(Slot& slot, index_t block, Span places) const {
        if (slot.block != block) slot.block = block, slot.drawn = 0;
        for (index_t at = places.first / BERNOULLI_RUN; at * BERNOULLI_RUN < places.end; ++at) {
            const int run = at % BERNOULLI_RUNS;
            if (slot.drawn >> run & 1) continue;
            draws_.draw(block, run, slot.kept);
            slot.drawn |= 1u << run;
        }
    }

    const Operands<T>& operands_;
    Slot* slots_;
    BernoulliDraws draws_;
};

}  // namespace attention
