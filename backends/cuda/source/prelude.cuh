// Comes before every kernel. NVRTC has no standard headers, so this has the little of them that scalars.hpp uses.

#define ALWAYS_INLINE __forceinline__
#define UNROLLED _Pragma("unroll")
#ifdef __CUDA_ARCH__  // the tests' emulator has its own
#define DECLARE_DYNAMIC_SHARED(name) extern __shared__ __align__(16) char name[]
#define ASSUME_ALIGNED(pointer, bytes)
#endif

namespace std {

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };
template <bool, class A, class B> struct Conditional { using type = A; };
template <class A, class B> struct Conditional<false, A, B> { using type = B; };

template <class A, class B> constexpr bool is_same_v = Same<A, B>::value;
template <bool CONDITION, class A, class B> using conditional_t = typename Conditional<CONDITION, A, B>::type;
template <class T> constexpr bool is_floating_point_v = is_same_v<const T, const float> || is_same_v<const T, const double>;
template <class T> constexpr bool is_signed_v = T(-1) < T(0);
template <class T> using make_unsigned_t = conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;  // of a promoted type
template <class A, class B> struct pair { A first; B second; };
template <class T> struct numeric_limits {
    static constexpr T min() { return T(uint64_t(1) << (8 * sizeof(T) - 1)); }  // of a signed integer
};

#define OF_ONE(name)                                        \
    ALWAYS_INLINE float name(float a) { return ::name##f(a); } \
    ALWAYS_INLINE double name(double a) { return ::name(a); }
#define OF_TWO(name)                                                     \
    ALWAYS_INLINE float name(float a, float b) { return ::name##f(a, b); } \
    ALWAYS_INLINE double name(double a, double b) { return ::name(a, b); }
OF_ONE(fabs) OF_ONE(floor) OF_ONE(ceil) OF_ONE(rint) OF_ONE(trunc) OF_ONE(sqrt) OF_ONE(cbrt) OF_ONE(erf) OF_ONE(lgamma)
OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1) OF_ONE(log) OF_ONE(log2) OF_ONE(log10) OF_ONE(log1p)
OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan)
OF_ONE(sinh) OF_ONE(cosh) OF_ONE(tanh) OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh)
OF_TWO(pow) OF_TWO(fmod) OF_TWO(copysign) OF_TWO(atan2) OF_TWO(nextafter) OF_TWO(fmax) OF_TWO(fmin)

// CUDA's may be an ulp or two too large, which makes infinity of the largest number beside a negligible one.
template <class T>
ALWAYS_INLINE T hypot(T a, T b) {
    constexpr T NEGLIGIBLE = sizeof(T) == 8 ? 0x1p-27 : 0x1p-13;
    const T x = fabs(a), y = fabs(b);
    if (y < x * NEGLIGIBLE) return x;
    if (x < y * NEGLIGIBLE) return y;
    if constexpr (sizeof(T) == 8) return ::hypot(a, b);
    else return ::hypotf(a, b);
}

ALWAYS_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
ALWAYS_INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }

template <class T> ALWAYS_INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> ALWAYS_INLINE T max(T a, T b) { return a < b ? b : a; }

}  // namespace std

using index_t = std::int64_t;
// The position of a maximum, as an integer of the values' width.
template <class T> using Winner = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;

template <class To, class From>
ALWAYS_INLINE To reinterpret(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> ALWAYS_INLINE T infinity() { return T(reinterpret<float>(0x7f800000u)); }
template <class T> ALWAYS_INLINE T not_a_number() { return T(reinterpret<float>(0x7fc00000u)); }
ALWAYS_INLINE index_t ceil_div(index_t a, index_t b) { return (a + b - 1) / b; }

// An operand's address, which becomes whatever pointer a function asks for.
struct Pointer {
    std::uint64_t address;

    template <class T> ALWAYS_INLINE T* to() const { return reinterpret_cast<T*>(address); }
    template <class T> ALWAYS_INLINE operator T*() const { return to<T>(); }
};

template <int COUNT>
struct Indices {
    index_t values[COUNT];

    ALWAYS_INLINE index_t operator[](int axis) const { return values[axis]; }
    ALWAYS_INLINE index_t product() const {
        index_t result = 1;
        for (int axis = 0; axis < COUNT; ++axis) result *= values[axis];
        return result;
    }
};

// The place in a shape of the element with this number in C order.
template <class Index = index_t, int COUNT>
ALWAYS_INLINE Indices<COUNT> unravel(index_t number, const Indices<COUNT>& shape) {
    Indices<COUNT> place;
    Index rest = Index(number);
    for (int axis = COUNT - 1; axis > 0; --axis) {
        place.values[axis] = rest % Index(shape[axis]);
        rest /= Index(shape[axis]);
    }
    place.values[0] = rest;
    return place;
}

template <int COUNT>
ALWAYS_INLINE index_t dot(const Indices<COUNT>& place, const Indices<COUNT>& strides) {
    index_t offset = 0;
    for (int axis = 0; axis < COUNT; ++axis) offset += place[axis] * strides[axis];
    return offset;
}

// For range-based loops: `at`, `at + step`, ... below `stop`.
struct Range {
    index_t at, step, stop;

    ALWAYS_INLINE Range begin() const { return *this; }
    ALWAYS_INLINE Range end() const { return *this; }
    ALWAYS_INLINE bool operator!=(const Range&) const { return at < stop; }
    ALWAYS_INLINE void operator++() { at += step; }
    ALWAYS_INLINE index_t operator*() const { return at; }
};

// This thread's share of `count` items.
ALWAYS_INLINE Range grid_stride(index_t count) {
    return {index_t(blockIdx.x) * blockDim.x + threadIdx.x, index_t(gridDim.x) * blockDim.x, count};
}

// This block's share, which all its threads go through together, so that they may meet at barriers.
ALWAYS_INLINE Range block_stride(index_t count) { return {blockIdx.x, gridDim.x, count}; }

// The block's shared memory whose size was given at the launch, aligned to 16 bytes.
template <class T>
ALWAYS_INLINE T* dynamic_shared() {
    DECLARE_DYNAMIC_SHARED(bytes);
    return reinterpret_cast<T*>(bytes);
}

// The value that the thread in lane `source` of this warp passes. All 32 have to call it.
template <class T>
ALWAYS_INLINE T shuffle(T value, int source) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
    UNROLLED
    for (unsigned& word : words) word = __shfl_sync(0xffffffffu, word, source);
    memcpy(&value, words, sizeof value);
    return value;
}

// Like `across_team`, for teams within a warp, all of whose 32 threads have to call it. It needs no barrier.
template <class T, class Combine>
ALWAYS_INLINE T across_warp(T value, Combine combine, int team = 32, int lanes = 1) {
    const int lane = threadIdx.x % 32;
    for (int distance = team / 2 * lanes; distance >= lanes; distance /= 2) {
        const T other = shuffle(value, lane ^ distance);
        value = lane & distance ? combine(other, value) : combine(value, other);
    }
    return value;
}

// Combines the values of each `team` of threads that lie `lanes` apart, in a fixed order, and gives all of them the
// result. Both are powers of two, the block has at most 256 threads, and all of them have to call it.
template <class T, class Combine>
T across_team(T value, Combine combine, int team, int lanes = 1) {
    __shared__ T values[256];
    if (team == 1) return value;
    const int own = threadIdx.x, member = own / lanes % team;
    __syncthreads();  // an earlier call's results have been read
    values[own] = value;
    for (int half = team / 2; half > 0; half /= 2) {
        __syncthreads();
        if (member < half) values[own] = combine(values[own], values[own + half * lanes]);
    }
    __syncthreads();
    return values[own - member * lanes];
}
