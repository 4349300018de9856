// Neighbouring elements that one instruction loads or stores, or a few if they have more than 16 bytes.

template <class T, int COUNT>
struct Pack {
    T values[COUNT];

    ALWAYS_INLINE T& operator[](int lane) { return values[lane]; }
    ALWAYS_INLINE const T& operator[](int lane) const { return values[lane]; }
};

// The compiler would split a load of narrow elements, but not one of words.
template <int BYTES>
struct alignas(BYTES < 16 ? BYTES : 16) Words {
    std::uint32_t words[BYTES / 4];
};
template <> struct Words<2> { std::uint16_t word; };
template <> struct Words<1> { std::uint8_t word; };

// COUNT is a power of two. The address has to be aligned to the pack's size, or to 16 bytes.
template <int COUNT, class T>
ALWAYS_INLINE Pack<T, COUNT> load(const T* from) {
    if constexpr (COUNT == 1) {
        return {{*from}};
    } else {
        using Raw = Words<COUNT * sizeof(T)>;
        ASSUME_ALIGNED(from, alignof(Raw));
        return reinterpret<Pack<T, COUNT>>(*reinterpret_cast<const Raw*>(from));
    }
}

template <int COUNT, class T>
ALWAYS_INLINE void store(T* to, const Pack<T, COUNT>& pack) {
    if constexpr (COUNT == 1) {
        *to = pack[0];
    } else {
        using Raw = Words<COUNT * sizeof(T)>;
        ASSUME_ALIGNED(to, alignof(Raw));
        *reinterpret_cast<Raw*>(to) = reinterpret<Raw>(pack);
    }
}

// Not for shared memory. In some loops the compiler splits a `store` of 16 bytes into four, which it cannot do here.
template <int COUNT, class T>
ALWAYS_INLINE void store_global(T* to, const Pack<T, COUNT>& pack) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof pack >= 16) {
        const auto raw = reinterpret<Words<sizeof pack>>(pack);
        UNROLLED
        for (int at = 0; at < sizeof pack / 4; at += 4)
            asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<std::uint32_t*>(to) + at),
                         "r"(raw.words[at]), "r"(raw.words[at + 1]), "r"(raw.words[at + 2]), "r"(raw.words[at + 3])
                         : "memory");
        return;
    }
#endif
    store(to, pack);
}

template <class To, int COUNT, class From>
ALWAYS_INLINE Pack<To, COUNT> converted(const Pack<From, COUNT>& pack) {
    Pack<To, COUNT> result;
    UNROLLED
    for (int lane = 0; lane < COUNT; ++lane) result[lane] = convert<To>(pack[lane]);
    return result;
}

// One element at a time, for any stride and alignment. The lanes from `count` on repeat the first element.
template <int COUNT, class T>
ALWAYS_INLINE Pack<T, COUNT> load_apart(const T* from, index_t stride, index_t count = COUNT) {
    Pack<T, COUNT> pack;
    UNROLLED
    for (int lane = 0; lane < COUNT; ++lane) pack[lane] = from[lane < count ? lane * stride : 0];
    return pack;
}

template <int COUNT, class T>
ALWAYS_INLINE void store_apart(T* to, const Pack<T, COUNT>& pack, index_t stride, index_t count = COUNT) {
    UNROLLED
    for (int lane = 0; lane < COUNT; ++lane)
        if (lane < count) to[lane * stride] = pack[lane];
}
