// Tiles of tokens in shared memory, and their products: on tensor cores for 16-bit floats, and else by multiply-adds.

namespace attention {

template <class T> constexpr int PACK = 16 / sizeof(T);

// Adding one to an exponent that is all ones carries into the sign.
template <class T>
ALWAYS_INLINE bool are_finite(const Words<16>& pack) {
    constexpr bool IS_HALF = std::is_same_v<T, Half>, IS_WIDE = sizeof(T) == 4;
    constexpr std::uint32_t SIGNS = IS_WIDE ? 0x80000000 : 0x80008000, ONES = SIGNS >> (IS_HALF ? 5 : 8);
    std::uint32_t carries = 0;
    UNROLLED
    for (int at = 0; at < 4; ++at) carries |= (pack.words[at] & (SIGNS - ONES)) + ONES;
    return !(carries & SIGNS);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <class T> constexpr bool ON_TENSOR_CORES = IS_16_BIT_FLOAT<T>;

// The four quarters of a square of 16 by 16 numbers, in the order of its columns, dealt out to the warp.
template <bool TRANSPOSES, class T>
ALWAYS_INLINE Pack<unsigned, 4> load_square(const T* corner, int pitch) {
    const unsigned address = __cvta_generic_to_shared(corner + threadIdx.x % 16 * pitch + threadIdx.x % 32 / 16 * 8);
    Pack<unsigned, 4> x;
#define LOAD(form)                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])                        \
                 : "r"(address)                                                          \
                 : "memory")
    if constexpr (TRANSPOSES) LOAD(".trans");
    else LOAD("");
#undef LOAD
    return x;
}

// Adds the product of a square and 8 columns to the two sums from `at` on in each line.
template <class T, int COUNT>
ALWAYS_INLINE void add_product(float (&sums)[2][COUNT], int at, const Pack<unsigned, 4>& a, unsigned b0, unsigned b1) {
#define ADD(type)                                                                              \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                         \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                      \
        : "+f"(sums[0][at]), "+f"(sums[0][at + 1]), "+f"(sums[1][at]), "+f"(sums[1][at + 1]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<T, Half>) ADD("f16");
    else ADD("bf16");
#undef ADD
}

template <class T>
ALWAYS_INLINE unsigned rounded_pair(const float* pair) {
    unsigned word;
    const float low = pair[0], high = pair[1];
    if constexpr (std::is_same_v<T, Half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
#else
template <class T> constexpr bool ON_TENSOR_CORES = false;
template <bool, class T> Pack<unsigned, 4> load_square(const T*, int);
template <class T, int COUNT> void add_product(float (&)[2][COUNT], int, const Pack<unsigned, 4>&, unsigned, unsigned);
template <class T> unsigned rounded_pair(const float*);
#endif

// Calls body(half, at) for each of the numbers that a thread has of a product.
template <int COUNT, class Body>
ALWAYS_INLINE void for_each(Body body) {
    UNROLLED
    for (int half = 0; half < 2; ++half) {
        UNROLLED
        for (int at = 0; at < COUNT; ++at) body(half, at);
    }
}

// A block keeps 16 tokens for each warp, and goes through others STEP at a time. A product has a line for each kept
// token, and a thread has a quarter of the columns of two lines.
template <class T_, int WIDTH_, int WARPS_, int STEP_>
struct Tiling {
    using T = T_;
    static constexpr int WIDTH = WIDTH_, WARPS = WARPS_, STEP = STEP_, KEPT = 16 * WARPS;
    // An odd number of packs spreads a column over all the banks.
    static constexpr int PITCH = WIDTH + PACK<T>, WEIGHT_PITCH = STEP + PACK<T>;
    static constexpr int SCORES = STEP / 4, FEATURES = WIDTH / 4;
    using Scores = float[2][SCORES];
    using Features = float[2][FEATURES];

    // Tensor cores dictate who has what. Without them, neighbours read the same columns, which shared memory rewards.
    static constexpr int RUN = ON_TENSOR_CORES<T> ? 2 : 4, APART = ON_TENSOR_CORES<T> ? 1 : 8;

    static ALWAYS_INLINE int quarter() { return threadIdx.x / APART % 4; }
    static ALWAYS_INLINE int first_line() { return threadIdx.x / 32 * 16; }
    static ALWAYS_INLINE int line(int half) {
        return first_line() + 8 * half + threadIdx.x / (ON_TENSOR_CORES<T> ? 4 : 1) % 8;
    }
    static ALWAYS_INLINE int column(int at) { return (at / RUN * 4 + quarter()) * RUN + at % RUN; }

    template <class Value, class Combine>
    static ALWAYS_INLINE Value along_line(Value value, Combine combine) {
        return across_warp(value, combine, 4, APART);
    }

    // Adds the dot product of each kept token with each of the others.
    static ALWAYS_INLINE void compare(Scores& scores, const T* kept, const T* others) {
        if constexpr (ON_TENSOR_CORES<T>) {
            UNROLLED
            for (int feature = 0; feature < WIDTH; feature += 16) {
                const auto a = load_square<false>(kept + first_line() * PITCH + feature, PITCH);
                UNROLLED
                for (int other = 0; other < STEP; other += 16) {
                    const auto b = load_square<false>(others + other * PITCH + feature, PITCH);
                    add_product<T>(scores, other / 4, a, b[0], b[2]);
                    add_product<T>(scores, other / 4 + 2, a, b[1], b[3]);
                }
            }
        } else {
            _Pragma("unroll 2")
            for (int feature = 0; feature < WIDTH; feature += 4) {
                const Four a[2] = {four(kept + line(0) * PITCH + feature), four(kept + line(1) * PITCH + feature)};
                UNROLLED
                for (int at = 0; at < SCORES; ++at) {
                    const Four b = four(others + column(at) * PITCH + feature);
                    for_each<4>([&](int half, int i) {
                        scores[half][at] = std::fma(a[half][i], b[i], scores[half][at]);
                    });
                }
            }
        }
    }

    // Adds the other tokens times their weights, which are rounded to T. `spare` is for KEPT lines of those.
    static ALWAYS_INLINE void mix(Features& sums, const Scores& weights, const T* others, T* spare) {
        if constexpr (ON_TENSOR_CORES<T>) {
            UNROLLED
            for (int other = 0; other < STEP; other += 16) {
                Pack<unsigned, 4> a;
                for_each<2>([&](int half, int i) {
                    a[2 * i + half] = rounded_pair<T>(weights[half] + other / 4 + 2 * i);
                });
                UNROLLED
                for (int feature = 0; feature < WIDTH; feature += 16) {
                    const auto b = load_square<true>(others + other * PITCH + feature, PITCH);
                    add_product<T>(sums, feature / 4, a, b[0], b[1]);
                    add_product<T>(sums, feature / 4 + 2, a, b[2], b[3]);
                }
            }
        } else {
            T* const lines[2] = {spare + line(0) * WEIGHT_PITCH, spare + line(1) * WEIGHT_PITCH};
            __syncwarp();
            for_each<SCORES / 4>([&](int half, int run) {
                const float* own = weights[half] + 4 * run;
                store(lines[half] + column(4 * run), converted<T>(Four{{own[0], own[1], own[2], own[3]}}));
            });
            __syncwarp();
            _Pragma("unroll 2")
            for (int other = 0; other < STEP; other += 4) {
                const Four a[2] = {four(lines[0] + other), four(lines[1] + other)};
                UNROLLED
                for (int place = 0; place < WIDTH; place += 4) {
                    const int offset = place / FEATURES, at = place % FEATURES;
                    const Four b = four(others + (other + offset) * PITCH + column(at));
                    for_each<4>([&](int half, int i) {
                        sums[half][at + i] = std::fma(a[half][offset], b[i], sums[half][at + i]);
                    });
                }
            }
        }
    }

    // Stores one line of sums as a token.
    template <class To>
    static ALWAYS_INLINE void put_line(To* token, int width, const float (&sums)[FEATURES], float factor) {
        const bool is_paired = width % 2 == 0;  // the tokens lie end to end in a new buffer
        UNROLLED
        for (int at = 0; at < FEATURES; at += 2) {
            const auto pair = converted<To>(Pack<float, 2>{{sums[at] * factor, sums[at + 1] * factor}});
            if (is_paired && column(at) < width) store(token + column(at), pair);
            if (!is_paired) store_apart(token + column(at), pair, 1, width - column(at));
        }
    }

private:
    using Four = Pack<float, 4>;
    static ALWAYS_INLINE Four four(const T* from) { return converted<float>(load<4>(from)); }
};

// What one thread carries of a tile of TOKENS on its way to shared memory: a few packs of one token.
template <class Tiles, int TOKENS>
struct Share {
    using T = typename Tiles::T;
    static constexpr int SIZE = PACK<T>, TEAM = 32 * Tiles::WARPS / TOKENS;
    static constexpr int COUNT = (Tiles::WIDTH / SIZE + TEAM - 1) / TEAM;

    Words<16> packs[COUNT] = {};

    static ALWAYS_INLINE int token() { return threadIdx.x / TEAM; }
    static ALWAYS_INLINE bool leads() { return threadIdx.x % TEAM == 0; }
    static ALWAYS_INLINE int feature(int pack) { return (pack * TEAM + threadIdx.x % TEAM) * SIZE; }

    // Zeros follow the `width` features, which lie `step` apart.
    template <class Stored>
    ALWAYS_INLINE Share(const Stored* from, index_t step, int width) {
        if (step == 1 && width % SIZE == 0 && std::uint64_t(from) % (SIZE * sizeof(Stored)) == 0) {
            UNROLLED
            for (int pack = 0; pack < COUNT; ++pack)
                if (feature(pack) < width) packs[pack] = words(converted<T>(load<SIZE>(from + feature(pack))));
        } else {  // which is rare, and so made for little code
            Pack<T, SIZE> values[COUNT];
            _Pragma("unroll 1")
            for (int at = 0; at < COUNT * SIZE; ++at) {
                const int place = feature(at / SIZE) + at % SIZE;
                values[at / SIZE][at % SIZE] = place < width ? convert<T>(from[place * step]) : T{};
            }
            UNROLLED
            for (int pack = 0; pack < COUNT; ++pack) packs[pack] = words(values[pack]);
        }
    }

    static ALWAYS_INLINE Words<16> words(const Pack<T, SIZE>& values) { return reinterpret<Words<16>>(values); }
    ALWAYS_INLINE float operator()(int pack, int i) const {
        return value_of(reinterpret<Pack<T, SIZE>>(packs[pack])[i]);
    }

    ALWAYS_INLINE bool is_finite() const {
        bool result = true;
        UNROLLED
        for (int pack = 0; pack < COUNT; ++pack) result &= are_finite<T>(packs[pack]);
        return result;
    }

    ALWAYS_INLINE void fill(std::uint32_t word) {
        UNROLLED
        for (int pack = 0; pack < COUNT; ++pack) packs[pack] = {{word, word, word, word}};
    }

    // Zero times NaN is NaN, so what is not finite may not take part in `mix`. Returns whether there was any.
    ALWAYS_INLINE bool clean() {
        const bool is_bad = !is_finite();
        if (is_bad) fill(0);
        return is_bad;
    }

    ALWAYS_INLINE void put(T* tile) const {
        UNROLLED
        for (int pack = 0; pack < COUNT; ++pack)
            if (COUNT * TEAM * SIZE == Tiles::WIDTH || feature(pack) < Tiles::WIDTH)
                *reinterpret_cast<Words<16>*>(tile + token() * Tiles::PITCH + feature(pack)) = packs[pack];
    }
};

}  // namespace attention
