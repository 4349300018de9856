// Bits along the middle axis of (outer, size, inner). `given` is that size in the input, and `size` in the result.

inline void pack_bits(const Bool* bits, std::uint8_t* bytes, index_t count, index_t given, index_t size, index_t inner,
                      bool is_big) {
    for (const index_t i : grid_stride(count)) {
        const index_t first = i / inner % size * 8;
        const Bool* own = bits + (i / inner / size * given + first) * inner + i % inner;
        int byte = 0;
        for (int bit = 0; bit < 8 && first + bit < given; ++bit) byte |= value_of(own[bit * inner]) << (is_big ? 7 - bit : bit);
        bytes[i] = std::uint8_t(byte);
    }
}

inline void unpack_bits(const std::uint8_t* bytes, std::uint8_t* bits, index_t count, index_t given, index_t size,
                        index_t inner, bool is_big) {
    for (const index_t i : grid_stride(count)) {
        const index_t at = i / inner % size;
        const int byte = at / 8 < given ? bytes[(i / inner / size * given + at / 8) * inner + i % inner] : 0;
        bits[i] = std::uint8_t(byte >> (is_big ? 7 - at % 8 : at % 8) & 1);
    }
}
