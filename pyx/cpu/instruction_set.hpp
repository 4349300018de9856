// Compiles every kernel for one instruction set. The including file defines ISA (a namespace and a name),
// VECTOR_BYTES, VECTOR_REGISTERS and, beyond the baseline, ISA_FEATURES.
#include "target.hpp"

#if defined(ISA_FEATURES)
BEGIN_TARGET(ISA_FEATURES)
#endif

namespace glueball::ISA {
namespace {

#include "simd.hpp"
#include "iteration.hpp"
#include "vector_math.hpp"
#include "half.hpp"
#include "scalars.hpp"
#include "widening.hpp"
#include "loops.hpp"
#include "chains.hpp"
#include "tiles.hpp"
#include "placement.hpp"
#include "transpose.hpp"
#include "epilogue.hpp"
#include "micro_kernel.hpp"
#include "narrow_matmul.hpp"
#include "dense_matmul.hpp"
#include "contraction.hpp"
#include "depthwise.hpp"
#include "winograd_rules.hpp"
#include "winograd_tiles.hpp"
#include "winograd_weights.hpp"
#include "winograd_mending.hpp"
#include "winograd_gradient_check.hpp"
#include "winograd_gradient.hpp"
#include "winograd.hpp"
#include "reduction.hpp"
#include "pooling.hpp"
#include "resampling.hpp"
#include "batch_norm.hpp"
#include "layer_norm.hpp"
#include "softmax.hpp"
#include "bernoulli.hpp"
#include "attention_arithmetic.hpp"
#include "attention_operands.hpp"
#include "attention.hpp"
#include "attention_gradient.hpp"
#include "attention_decoding.hpp"
#include "indexed.hpp"
#include "masked.hpp"
#include "rows.hpp"
#include "bags.hpp"
#include "updates.hpp"

template <auto FOR_FLOAT, auto FOR_DOUBLE, class Spec>
auto by_dtype(const Spec& spec, char** data) {
    return (spec.dtype == FLOAT32 ? FOR_FLOAT : FOR_DOUBLE)(spec, data);
}

}  // namespace

// In the order of the struct. No two members have one type, so the compiler checks that.
const Kernels* kernels() {
    static const Kernels* table = new Kernels{
        QUOTE(ISA),
        list_loops(),
        PANEL<float>,
        run_tiles,
        run_many_tiles,
        run_placement,
        run_transposition,
        run_winograd,
        by_dtype<run_contraction<float>, run_contraction<double>, Contraction>,
        run_depthwise,
        run_reduction,
        by_dtype<run_pooling<float>, run_pooling<double>, Pooling>,
        by_dtype<run_resampling<float>, run_resampling<double>, Resampling>,
        by_dtype<run_batch_norm<float>, run_batch_norm<double>, BatchNorm>,
        by_dtype<run_layer_norm<float>, run_layer_norm<double>, LayerNorm>,
        by_dtype<run_softmax<float>, run_softmax<double>, Softmax>,
        run_bernoulli,
        by_dtype<run_attention<float>, run_attention<double>, Attention>,
        run_locate,
        run_indexed,
        run_masked,
        run_bags,
        run_row_update,
        run_scaling,
    };
    return table;
}

}  // namespace glueball::ISA

#if defined(ISA_FEATURES)
END_TARGET
#endif
