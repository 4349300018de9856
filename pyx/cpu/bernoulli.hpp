// Random booleans.
// data: key (two uint64), out. Each value depends only on the key and its position, on any number of threads.
// `first` is the position of the first.

// A block of values has one word of each of its counters in each quarter. The counters are drawn a run at a time.
constexpr index_t BERNOULLI_COUNTERS = 64, BERNOULLI_BLOCK = 4 * BERNOULLI_COUNTERS;
constexpr index_t BERNOULLI_RUN = 4 * LANES<std::uint64_t>, BERNOULLI_RUNS = BERNOULLI_COUNTERS / BERNOULLI_RUN;

// A word in the lower half of each lane. The upper half may hold anything.
using Words = Vec<std::uint64_t>;

ALWAYS_INLINE Words whole_products(Words words, std::uint32_t factor) {
#if VECTOR_BYTES == 64
    return Words(_mm512_maskz_mul_epu32(0xff, __m512i(words), _mm512_set1_epi64(factor)));
#elif VECTOR_BYTES == 32
    return Words(_mm256_mul_epu32(__m256i(words), _mm256_set1_epi64x(factor)));
#elif defined(__x86_64__)
    return Words(_mm_mul_epu32(__m128i(words), _mm_set1_epi64x(factor)));
#elif defined(__aarch64__)
    return Words(vmull_n_u32(vmovn_u64(uint64x2_t(words)), factor));
#else
    return (words & 0xffffffff) * factor;
#endif
}

// Philox 4x32-10, as the GPU has it in philox.cuh. Compilers vectorise that form badly.
class BernoulliDraws {
public:
    BernoulliDraws(const std::uint64_t* key, double probability)
        : stream_(key[1]), threshold_(std::llround(probability * 0x1p31)) {
        for (std::uint64_t round = 0; round < ROUNDS; ++round) {
            keys_[round][0] = splat(key[0] + round * 0x9E3779B9u);
            keys_[round][1] = splat((key[0] >> 32) + round * 0xBB67AE85u);
        }
    }

    // Fills that run's places among the `values` of a block.
    void draw(index_t block, index_t run, std::uint8_t* values) const {
        const std::uint64_t first = block * BERNOULLI_COUNTERS + run * BERNOULLI_RUN;
        // A lane takes four counters in turn, and collects a byte for each of their words.
        Words counters, flags[4] = {};
        for (int lane = 0; lane < LANES<std::uint64_t>; ++lane) counters[lane] = first + 4 * lane;
        NOT_UNROLLED
        for (int turn = 0; turn < 4; turn += 2) {
            Words pair[2][4];
            UNROLLED
            for (int each = 0; each < 2; ++each) {
                pair[each][0] = counters + (turn + each), pair[each][1] = splat(first >> 32);
                pair[each][2] = splat(stream_), pair[each][3] = splat(stream_ >> 32);
            }
            UNROLLED
            for (const auto& key : keys_) mix(pair[0], key), mix(pair[1], key);
            UNROLLED
            for (int word = 0; word < 4; ++word)
                flags[word] |= (is_true(pair[0][word]) | is_true(pair[1][word]) << 8) << 8 * turn;
        }
        UNROLLED
        for (int word = 0; word < 4; ++word) {
            using LowerHalves = VectorOf<std::uint32_t, LANES<std::uint64_t>>::type;
            const auto bytes = __builtin_convertvector(flags[word], LowerHalves);
            std::memcpy(values + word * BERNOULLI_COUNTERS + run * BERNOULLI_RUN, &bytes, sizeof bytes);
        }
    }

private:
    static constexpr int ROUNDS = 10;
    Words keys_[ROUNDS][2];
    std::uint64_t stream_, threshold_;

    static ALWAYS_INLINE void mix(Words (&words)[4], const Words (&key)[2]) {
        const Words low = whole_products(words[0], 0xD2511F53u), high = whole_products(words[2], 0xCD9E8D57u);
        words[0] = high >> 32 ^ (words[1] ^ key[0]), words[1] = high;
        words[2] = low >> 32 ^ (words[3] ^ key[1]), words[3] = low;
    }

    // 1 if the word's upper 31 bits are below the threshold.
    ALWAYS_INLINE Words is_true(Words words) const { return ((words & 0xffffffff) - 2 * threshold_) >> 63; }
};

inline void run_bernoulli(index_t first, index_t count, double probability, char** data) {
    constexpr index_t BLOCK = BERNOULLI_BLOCK;
    const BernoulliDraws draws(reinterpret_cast<std::uint64_t*>(data[0]), probability);
    const index_t skipped = first / BLOCK;
    parallel_ranges(ceil_div(first + count, BLOCK) - skipped, 4 * BLOCK, [&](index_t begin, index_t end) {
        for (index_t block = skipped + begin; block < skipped + end; ++block) {
            std::uint8_t values[BLOCK];
            for (index_t run = 0; run < BERNOULLI_RUNS; ++run) draws.draw(block, run, values);
            const index_t from = std::max(first, block * BLOCK), to = std::min(first + count, (block + 1) * BLOCK);
            std::memcpy(data[1] + (from - first), values + from % BLOCK, to - from);
        }
    });
}
