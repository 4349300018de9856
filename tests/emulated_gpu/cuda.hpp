// What CUDA gives a kernel without any header, for a host compiler.

#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define DECLARE_DYNAMIC_SHARED(name) char* name = dynamic_shared_bytes
#define ASSUME_ALIGNED(pointer, bytes) is_misaligned |= (unsigned long long)(pointer) % (bytes) != 0
#define __popcll __builtin_popcountll
#define memcpy __builtin_memcpy

struct Dimensions {
    unsigned x;
};

extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
extern char dynamic_shared_bytes[];
extern bool is_misaligned;
void __syncthreads();
void __syncwarp();
unsigned __shfl_sync(unsigned mask, unsigned value, int source);

#define ONE(name) double name(double); float name##f(float);
#define TWO(name) double name(double, double); float name##f(float, float);
ONE(fabs) ONE(floor) ONE(ceil) ONE(rint) ONE(trunc) ONE(sqrt) ONE(cbrt) ONE(erf) ONE(lgamma) ONE(exp) ONE(exp2)
ONE(expm1) ONE(log) ONE(log2) ONE(log10) ONE(log1p) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan)
ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)
TWO(pow) TWO(fmod) TWO(copysign) TWO(hypot) TWO(atan2) TWO(nextafter) TWO(fmax) TWO(fmin)
#undef ONE
#undef TWO
double fma(double, double, double);
float fmaf(float, float, float);
double ldexp(double, int);
float ldexpf(float, int);
}

// One thread runs at a time.
inline void atomicMin(unsigned long long* target, unsigned long long value) {
    if (value < *target) *target = value;
}

inline void atomicMax(unsigned long long* target, unsigned long long value) {
    if (value > *target) *target = value;
}

template <class T>
inline T atomicAdd(T* target, T value) {
    static_assert(T(0.5) == 0, "a sum of floats would depend on the order of the threads");
    return (*target += value) - value;
}

inline int atomicCAS(int* target, int expected, int value) {
    const int old = *target;
    if (old == expected) *target = value;
    return old;
}

inline void __threadfence() {}

union Word {
    unsigned long long address;
    long long whole;
    double real;
};
