#if defined(__x86_64__)
#define ISA avx2
#define ISA_FEATURES "avx2,fma,f16c"
#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#include "instruction_set.hpp"
#endif
