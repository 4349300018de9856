// A sum that any change of a byte is all but sure to change. Integers add up the same in any order.

ALWAYS_INLINE std::uint64_t scrambled(std::uint64_t word) {
    word *= 0x9E3779B97F4A7C15ull;
    return (word ^ word >> 32) * 0xD6E8FEB86659FD93ull;
}

inline void add_checksum(const std::uint8_t* bytes, std::uint64_t* total, index_t count, index_t salt) {
    std::uint64_t sum = 0;
    for (const index_t i : grid_stride(count)) sum += scrambled(scrambled(i + (salt << 44)) ^ bytes[i]);
    sum = across_team(sum, [](std::uint64_t a, std::uint64_t b) { return a + b; }, 32);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}
