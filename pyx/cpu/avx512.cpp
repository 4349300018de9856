#if defined(__x86_64__)
#define ISA avx512
#define ISA_FEATURES "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"
#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#include "instruction_set.hpp"
#endif
