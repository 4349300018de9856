// Compiles every kernel for one instruction set. The including file defines ISA (a namespace and a name),
// VECTOR_BYTES, VECTOR_REGISTERS and, beyond the baseline, ISA_FEATURES.
//
// The standard headers come before the target pragma, so that no inline function of theirs, which the
// linker may share between files, is compiled with instructions that the processor could lack.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels.hpp"
#include "threads.hpp"

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)
#define QUOTE_TEXT(text) #text
#define QUOTE(text) QUOTE_TEXT(text)

#if defined(ISA_FEATURES) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(ISA_FEATURES))), apply_to = function))
#elif defined(ISA_FEATURES)
PRAGMA(GCC target(ISA_FEATURES))
#endif

namespace glueball::ISA {
namespace {

#include "simd.hpp"
#include "iteration.hpp"
#include "vector_math.hpp"
#include "half.hpp"
#include "scalars.hpp"
#include "loops.hpp"
#include "chains.hpp"
#include "tiles.hpp"
#include "placement.hpp"
#include "transpose.hpp"
#include "epilogue.hpp"
#include "micro_kernel.hpp"
#include "narrow_matmul.hpp"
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
#include "philox.hpp"
#include "bernoulli.hpp"
#include "indexed.hpp"
#include "masked.hpp"
#include "rows.hpp"
#include "bags.hpp"
#include "updates.hpp"

class Implementation final : public Kernels {
    const std::vector<LoopEntry> loops_ = list_loops();

    const char* name() const override { return QUOTE(ISA); }
    const std::vector<LoopEntry>& loops() const override { return loops_; }
    void tiles(const TileProgram& program, char** data) const override { run_tiles(program, loops_.data(), data); }
    void many_tiles(const std::vector<const TileProgram*>& programs, char** data) const override {
        run_many_tiles(programs, loops_.data(), data);
    }
    void place(const Placement& spec, char** data) const override { run_placement(spec, data); }
    void transpose(const Transposition& spec, char** data) const override { run_transposition(spec, data); }
    void reduce(const Reduction& spec, char** data) const override { run_reduction(spec, {data[0]}, data[1]); }
    void reduce_tiles(const Reduction& spec, const TileProgram& program, char** data) const override {
        const TileRunner runner(program, loops_.data(), data);
        run_reduction(spec, {nullptr, &runner}, data[program.operands.size() - 1]);
    }
    void contract(const Contraction& spec, char** data) const override {
        spec.dtype == FLOAT32 ? run_contraction<float>(spec, data) : run_contraction<double>(spec, data);
    }
    void depthwise(const Depthwise& spec, char** data) const override { run_depthwise(spec, data); }
    int panel_width() const override { return PANEL<float>; }
    index_t winograd(const Winograd& spec, char** data) const override { return run_winograd(spec, data); }
    void pool(const Pooling& spec, char** data) const override {
        spec.dtype == FLOAT32 ? run_pooling<float>(spec, data) : run_pooling<double>(spec, data);
    }
    void resample(const Resampling& spec, char** data) const override {
        spec.dtype == FLOAT32 ? run_resampling<float>(spec, data) : run_resampling<double>(spec, data);
    }
    void batch_norm(const BatchNorm& spec, char** data) const override {
        spec.dtype == FLOAT32 ? run_batch_norm<float>(spec, data) : run_batch_norm<double>(spec, data);
    }
    void layer_norm(const LayerNorm& spec, char** data) const override {
        spec.dtype == FLOAT32 ? run_layer_norm<float>(spec, data) : run_layer_norm<double>(spec, data);
    }
    index_t softmax(const Softmax& spec, char** data) const override {
        return spec.dtype == FLOAT32 ? run_softmax<float>(spec, data) : run_softmax<double>(spec, data);
    }
    void bernoulli(index_t first, index_t count, double probability, char** data) const override {
        run_bernoulli(first, count, probability, data);
    }
    index_t locate(const IndexAxis& spec, char** data) const override { return run_locate(spec, data); }
    void move_indexed(const Indexed& spec, char** data) const override { run_indexed(spec, data); }
    bool move_masked(const Masked& spec, char** data) const override { return run_masked(spec, data); }
    void bags(const Bags& spec, char** data) const override { run_bags(spec, data); }
    bool update_rows(const RowUpdate& spec, char** data) const override { return run_row_update(spec, data); }
    void scale(const Scaling& spec, char** data) const override { run_scaling(spec, data); }
};

}  // namespace

const Kernels* kernels() {
    static const Kernels* implementation = new Implementation;
    return implementation;
}

}  // namespace glueball::ISA

#if defined(ISA_FEATURES) && defined(__clang__)
#pragma clang attribute pop
#endif
