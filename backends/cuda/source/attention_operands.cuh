// What the kernels of attention share: who sees which keys, masks, biases and dropout's draws. It needs philox.cuh.
//
// A row is one head of one query. The heads that share a key head are neighbouring rows, and so share their reads too.
// A problem is one key head of one sample.

namespace attention {

ALWAYS_INLINE float decayed(float difference) {
    const float power = difference * 1.44269504f;
#ifdef __CUDA_ARCH__  // weights below 2**-126 may as well be 0, which saves three instructions
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
    return result;
#else
    return std::exp2(power);
#endif
}

struct Span {
    index_t first, end;

    ALWAYS_INLINE bool is_empty() const { return end <= first; }
    ALWAYS_INLINE bool covers(Span other) const { return first <= other.first && other.end <= end; }
    ALWAYS_INLINE Span within(Span other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
    ALWAYS_INLINE Span hull(Span other) const {
        if (is_empty() || other.is_empty()) return is_empty() ? other : *this;
        return {std::min(first, other.first), std::max(end, other.end)};
    }
};

// The keys that any of some rows have in range, and those that all have.
struct Reach {
    Span any, all;

    ALWAYS_INLINE Reach with(const Reach& other) const { return {any.hull(other.any), all.within(other.all)}; }
};

struct Place {
    index_t sample, head, token;
};

// Of (batch, heads, tokens, last). An operand that the call lacks is null.
template <class T>
struct Strided {
    const T* data;
    Indices<4> strides;

    ALWAYS_INLINE index_t offset(const Place& place) const {
        return place.sample * strides[0] + place.head * strides[1] + place.token * strides[2];
    }

    template <class Share>
    ALWAYS_INLINE Share read(const Place& place, int width, bool exists) const {
        return Share(data + (exists ? offset(place) : 0), strides[3], exists ? width : 0);
    }
};

// What a row needs on the way back. Its centre is the weighted mean of the gradients of its weights.
struct Terms {
    float peak, inverse_sum, centre;
};

struct Row {
    Span keys;
    index_t mask_offset, bias_offset;
    index_t position;  // among the dense (batch, heads, queries)
    Terms terms;
};

// For each problem, so many flags say whether a library's result has to be replaced.
constexpr int DOUBTS = 16;

ALWAYS_INLINE bool is_settled(const std::uint8_t* doubts, index_t problem) {
    if (!doubts) return false;
    const auto flags = reinterpret<Pack<std::uint64_t, 2>>(load<DOUBTS>(doubts + problem * DOUBTS));
    return !(flags[0] | flags[1]);
}

// A call IS_MASKED if it has a mask or a bias. Without those and dropout, the kernels need far fewer registers.
template <class T, class Stored, class Bias, bool IS_MASKED_, bool DROPS_>
struct Operands {
    static constexpr bool IS_MASKED = IS_MASKED_, DROPS = DROPS_;

    Strided<T> query;
    Strided<Stored> key, value;
    Strided<index_t> starts, stops;
    Strided<Bool> mask;
    Strided<Bias> bias;
    const std::uint64_t* random_key;
    index_t batch, key_heads, group, queries, keys;
    int width, value_width;
    index_t lead;  // how many more keys a query may see than there are queries before it
    float scale, gain;
    index_t threshold;  // of dropout's draws

    ALWAYS_INLINE index_t rows() const { return queries * group; }
    ALWAYS_INLINE Place key_at(index_t problem, index_t key) const {
        return {problem / key_heads, problem % key_heads, key};
    }

    // `of_key` has the sample and the key head. Rows past the end repeat the last.
    ALWAYS_INLINE Place query_at(const Place& of_key, index_t row) const {
        row = std::min(row, rows() - 1);
        const index_t token = group == 1 ? row : row / group;
        return {of_key.sample, of_key.head * group + row - token * group, token};
    }

    ALWAYS_INLINE index_t position(const Place& place) const {
        return (place.sample * key_heads * group + place.head) * queries + place.token;
    }

    // In a result, which is a dense (batch, queries, heads).
    ALWAYS_INLINE index_t merged_position(const Place& place) const {
        return (place.sample * queries + place.token) * key_heads * group + place.head;
    }

    ALWAYS_INLINE Row row_at(const Place& place, bool exists) const {
        Span seen{0, std::min(keys, place.token + lead)};
        if (starts.data) seen.first = std::max(seen.first, starts.data[starts.offset(place)]);
        if (stops.data) seen.end = std::min(seen.end, stops.data[stops.offset(place)]);
        if (!exists || seen.is_empty()) seen = {};
        if (!IS_MASKED) return {seen, 0, 0, position(place), {}};
        return {seen, mask.offset(place), bias.offset(place), position(place), {}};
    }
};

// The rows and keys that meet in a thread's scores. Its lines are rows, or else keys.
template <class Tiles, bool LINES_ARE_ROWS>
struct Meeting {
    static constexpr int SCORES = Tiles::SCORES;

    const Row* rows;
    index_t first_key;

    static ALWAYS_INLINE unsigned bit(int half, int at) { return 1u << (half * SCORES + at); }
    ALWAYS_INLINE const Row& row(int half, int at) const {
        return rows[LINES_ARE_ROWS ? Tiles::line(half) : Tiles::column(at)];
    }
    ALWAYS_INLINE index_t key(int half, int at) const {
        return first_key + (LINES_ARE_ROWS ? Tiles::column(at) : Tiles::line(half));
    }

    // Scales the products and adds the bias. Those that are hidden become minus infinity, and their bits are returned.
    template <class Given>
    ALWAYS_INLINE unsigned finish(typename Tiles::Scores& scores, const Given& given, bool is_in_range) const {
        unsigned hidden = 0;
        const auto inside = [&](int half, int at) { return std::min(key(half, at), given.keys - 1); };
        for_each<SCORES>([&](int half, int at) { scores[half][at] *= given.scale; });
        if (is_in_range && !Given::IS_MASKED) return 0;
        if (Given::IS_MASKED && given.bias.data)
            for_each<SCORES>([&](int half, int at) {
                const index_t offset = row(half, at).bias_offset + inside(half, at) * given.bias.strides[3];
                const float term = value_of(given.bias.data[offset]);
                scores[half][at] += term;
                if (term == -infinity<float>()) hidden |= bit(half, at);
            });
        if (Given::IS_MASKED && given.mask.data)
            for_each<SCORES>([&](int half, int at) {
                const index_t offset = row(half, at).mask_offset + inside(half, at) * given.mask.strides[3];
                if (!value_of(given.mask.data[offset])) hidden |= bit(half, at);
            });
        for_each<SCORES>([&](int half, int at) {
            const Span seen = row(half, at).keys;
            if ((key(half, at) < seen.first) | (key(half, at) >= seen.end)) hidden |= bit(half, at);
            if (hidden & bit(half, at)) scores[half][at] = -infinity<float>();
        });
        return hidden;
    }
};

// The draws that dropout would make on the whole matrix of weights. As in bernoulli.cuh, one counter gives those of
// four places that lie 64 apart in a run of 256.
class Draws {
public:
    template <class Given>
    ALWAYS_INLINE explicit Draws(const Given& given) : keys_(given.keys), threshold_(given.threshold) {
        if constexpr (Given::DROPS) seed_ = given.random_key[0], stream_ = given.random_key[1];
    }

    // The bits of the weights that are kept. If each row is whole runs, one set of counters serves four tiles.
    template <class Tiles, bool LINES_ARE_ROWS>
    ALWAYS_INLINE unsigned kept(const Meeting<Tiles, LINES_ARE_ROWS>& meeting) {
        const auto for_each_counter = [&](auto body) {
            _Pragma("unroll 2")
            for (int at = 0; at < Tiles::SCORES; ++at)
                for_each<1>([&](int half, int) {
                    const index_t place = meeting.row(half, at).position * keys_ + meeting.key(half, at);
                    const index_t counter = (place >> 8 << 6) + (place & 63);
                    std::uint32_t words[4] = {std::uint32_t(counter), std::uint32_t(counter >> 32),
                                              std::uint32_t(stream_), std::uint32_t(stream_ >> 32)};
                    philox(words, seed_);
                    body(words, place, meeting.bit(half, at));
                });
        };
        if (!LINES_ARE_ROWS || Tiles::STEP != 64 || keys_ % 256) {
            unsigned bits = 0;
            for_each_counter([&](const auto& words, index_t place, unsigned bit) {
                if (word_for(place, words) >> 1 < threshold_) bits |= bit;
            });
            return bits;
        }
        if (run_ != meeting.first_key >> 8) {
            run_ = meeting.first_key >> 8, bits_[0] = bits_[1] = bits_[2] = bits_[3] = 0;
            for_each_counter([&](const auto& words, index_t, unsigned bit) {
                UNROLLED
                for (int word = 0; word < 4; ++word)
                    if (words[word] >> 1 < threshold_) bits_[word] |= bit;
            });
        }
        return word_for(meeting.first_key, bits_);
    }

private:
    index_t keys_, run_ = -1;
    std::uint64_t seed_ = 0, stream_ = 0;
    std::uint32_t threshold_, bits_[4];

    // An index would move the words out of their registers.
    static ALWAYS_INLINE std::uint32_t word_for(index_t place, const std::uint32_t (&words)[4]) {
        const std::uint32_t first = words[0], second = words[1], third = words[2], fourth = words[3];
        return place & 128 ? (place & 64 ? fourth : third) : (place & 64 ? second : first);
    }
};

// The block's shared memory; nn/attention_kernels.py adds it up. The second kept tile is only for backward.
template <class Tiles, int KEPT_TILES>
struct Shared {
    using T = typename Tiles::T;

    T kept[KEPT_TILES][Tiles::KEPT * Tiles::PITCH], others[2][Tiles::STEP * Tiles::PITCH];
    Row rows[Tiles::KEPT];
    Reach reaches[Tiles::WARPS];
    T spare[Tiles::KEPT * Tiles::WEIGHT_PITCH];

    // Every thread brings the row of its share of the kept tile. Returns the reach of them all, after a barrier.
    ALWAYS_INLINE Reach list(const Row& row) {
        using Kept = Share<Tiles, Tiles::KEPT>;
        const auto join = [](const Reach& a, const Reach& b) { return a.with(b); };
        Reach reach = across_warp(Reach{row.keys, row.keys}, join, 16, Kept::TEAM);
        if (Kept::leads()) rows[Kept::token()] = row;
        if (threadIdx.x % 32 == 0) reaches[threadIdx.x / 32] = reach;
        __syncthreads();
        for (const Reach& each : reaches) reach = reach.with(each);
        return reach;
    }
};

}  // namespace attention
