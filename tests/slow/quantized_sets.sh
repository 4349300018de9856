#!/usr/bin/env bash
# Runs quantized_sets.cpp for x86-64 and for ARM, and compares the two. Needs g++-aarch64-linux-gnu, qemu-user, and the
# headers of SIMDe 0.8 or later on CPATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=build/quantized_sets
mkdir -p $work/simulated
cat > $work/simulated/immintrin.h <<'END'
#pragma once
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>
#define _mm256_dpbusd_avx_epi32 _mm256_dpbusd_epi32
// The 16-bit conversions, and the parts of vectors, which SIMDe lacks.
#define EACH_LANE(lanes, step) for (int lane = 0; lane < 16; ++lane) if ((lanes) >> lane & 1) step
#define _mm512_maskz_cvtph_ps(all, bits) _mm512_cvtph_ps(bits)
#define _mm512_maskz_cvtps_ph(all, floats, mode) (std::abort(), __m256i{})
#define _mm512_maskz_cvtepu16_epi32(all, bits) \
    [&] { __m512i to; EACH_LANE(all, ((int*)&to)[lane] = ((const unsigned short*)&bits)[lane]); return to; }()
#undef _mm512_mask_loadu_epi32
#undef _mm512_mask_storeu_epi32
inline __m512i _mm512_mask_loadu_epi32(__m512i fill, unsigned lanes, const void* from) {
    EACH_LANE(lanes, ((int*)&fill)[lane] = ((const int*)from)[lane]);
    return fill;
}
inline void _mm512_mask_storeu_epi32(void* to, unsigned lanes, __m512i vector) {
    EACH_LANE(lanes, ((int*)to)[lane] = ((int*)&vector)[lane]);
}
END
flags=(-std=c++17 -ffp-contract=off -fno-strict-aliasing -pthread -Ipyx/cpu tests/slow/quantized_sets.cpp pyx/cpu/threads.cpp)
g++ -O0 -w -Wno-psabi -fsanitize=address -I$work/simulated "${flags[@]}" -o $work/x86
aarch64-linux-gnu-g++ -O3 -static "${flags[@]}" -o $work/arm
on_x86=$($work/x86)
on_arm=$(qemu-aarch64 -cpu max $work/arm)
[ "$on_x86" = "$on_arm" ]
echo "both architectures give $on_x86"
