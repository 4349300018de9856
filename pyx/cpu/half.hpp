// float16 and bfloat16 are only stored; arithmetic on them runs in float32. The conversions round to nearest even, and
// are free of branches, to vectorise. A GPU has instructions for them.

struct Half {
    std::uint16_t bits;
};

// The upper half of a float32.
struct BFloat16 {
    std::uint16_t bits;
};

template <class T>
constexpr bool IS_16_BIT_FLOAT = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

#ifdef __CUDA_ARCH__
ALWAYS_INLINE float half_to_float(Half half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
    return value;
}

ALWAYS_INLINE Half float_to_half(float value) {
    Half half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
    return half;
}
#else
ALWAYS_INLINE float half_to_float(Half half) {
    const std::uint32_t magnitude = std::uint32_t(half.bits & 0x7fff) << 13;
    const std::uint32_t normal = magnitude + (112u << 23);
    const std::uint32_t subnormal = reinterpret<std::uint32_t>(reinterpret<float>(normal + (1u << 23)) - 0x1p-14f);
    const std::uint32_t finite = magnitude < (1u << 23) ? subnormal : normal;
    const std::uint32_t bits = magnitude >= (31u << 23) ? magnitude | 0x7f800000 : finite;
    return reinterpret<float>(bits | std::uint32_t(half.bits & 0x8000) << 16);
}

ALWAYS_INLINE Half float_to_half(float value) {
    const std::uint32_t bits = reinterpret<std::uint32_t>(value), magnitude = bits & 0x7fffffff;
    // Beside 0.5, a float's last place is worth as much as a subnormal half's, so the addition rounds for us.
    const std::uint32_t subnormal = reinterpret<std::uint32_t>(reinterpret<float>(magnitude) + 0.5f) - 0x3f000000;
    const std::uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const std::uint32_t finite = magnitude < (113u << 23) ? subnormal : normal;
    const std::uint32_t beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    return {std::uint16_t((magnitude >= (143u << 23) ? beyond : finite) | (bits >> 16 & 0x8000))};
}
#endif

ALWAYS_INLINE float bfloat16_to_float(BFloat16 value) { return reinterpret<float>(std::uint32_t(value.bits) << 16); }

ALWAYS_INLINE BFloat16 float_to_bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    BFloat16 result;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
#else
    const std::uint32_t bits = reinterpret<std::uint32_t>(value);
    const std::uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    const std::uint32_t quiet = bits | 0x400000;  // a NaN may have all of its payload in the lower half
    return {std::uint16_t((value != value ? quiet : rounded) >> 16)};
#endif
}

// A float on the way to fewer bits. Rounding to odd keeps the second rounding from breaking a tie that was none.
template <class T>
ALWAYS_INLINE float rounded_to_odd(T value) {
    if constexpr (std::is_same_v<T, double>) {
        const float nearest = float(value);
        const std::uint32_t toward_zero = reinterpret<std::uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(value));
        return reinterpret<float>(toward_zero | (nearest != value));
    } else if constexpr (sizeof(T) == 8) {  // an integer, whose lowest 11 bits a double may lack
        const T shortened = (value & ~T(0x7ff)) | (value & 0x7ff ? 0x800 : 0);
        return rounded_to_odd(double(std::fabs(double(value)) < 0x1p53 ? value : shortened));
    } else if constexpr (sizeof(T) == 4 && !std::is_same_v<T, float>) {
        return rounded_to_odd(double(value));
    } else {
        return float(value);
    }
}
