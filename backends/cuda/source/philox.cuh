// Philox 4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011). The CPU's is in bernoulli.hpp.

// Turns a counter into four random words.
ALWAYS_INLINE void philox(std::uint32_t (&words)[4], std::uint64_t seed) {
    UNROLLED
    for (std::uint32_t round = 0; round < 10; ++round) {
        const std::uint64_t low = std::uint64_t(0xD2511F53u) * words[0], high = std::uint64_t(0xCD9E8D57u) * words[2];
        words[0] = std::uint32_t(high >> 32) ^ words[1] ^ (std::uint32_t(seed) + round * 0x9E3779B9u);
        words[1] = std::uint32_t(high);
        words[2] = std::uint32_t(low >> 32) ^ words[3] ^ (std::uint32_t(seed >> 32) + round * 0xBB67AE85u);
        words[3] = std::uint32_t(low);
    }
}
