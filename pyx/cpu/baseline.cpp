// The kernels for the instructions that every processor of the architecture has, and the choice among sets.
#if defined(__aarch64__)
#define ISA neon
#define VECTOR_REGISTERS 32
#else
#define ISA baseline
#define VECTOR_REGISTERS 16
#endif
#define VECTOR_BYTES 16
#include "instruction_set.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace glueball {

namespace avx2 {
const Kernels* kernels();
}
namespace avx512 {
const Kernels* kernels();
}

#if defined(__x86_64__)
// Most versions of Clang's __builtin_cpu_supports do not know this feature.
static bool has_f16c() {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

std::vector<const Kernels*> supported_kernels() {
    std::vector<const Kernels*> supported{ISA::kernels()};
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) return supported;
    supported.push_back(avx2::kernels());
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        supported.push_back(avx512::kernels());
#endif
    return supported;
}

}  // namespace glueball
