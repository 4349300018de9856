// A recurrent layer over padded sequences, forwards and backwards. It is built on the contraction and on tile programs,
// which it gives only the steps within each sample's length.
#pragma once

#include "kernels.hpp"

namespace glueball {

// The right operand of a matmul, with one matrix for each direction. Strides are in elements.
struct RecurrentWeight {
    index_t direction_stride, k_stride, n_stride;
    bool is_packed;
};

// The arrays that a cell's operands lie in. All but the constants have a row for each sample of the step.
enum CellArea { CELL_CONSTANTS, CELL_RECORD, CELL_WORK, CELL_GRADIENTS };

struct CellOperand {
    int area;
    index_t offset;
};

// The elementwise part of a step, as a program for CELL_ROWS rows.
struct RecurrentCell {
    TileProgram program;
    std::vector<CellOperand> operands;
    std::vector<double> constants;
};

constexpr index_t CELL_ROWS = 2;

// Where the parts of a row start, and its size. backends/lowering/recurrence.py says what they hold.
struct RecordColumns {
    index_t states, size;
};
struct WorkColumns {
    index_t product, unprojected, size;
};
struct GradientColumns {
    index_t of_h, of_hidden, unprojected, size;
};

// `width` is the size of the hidden state, `states` that of all states, and `gates` that of all gates.
struct Recurrence {
    int dtype;
    index_t steps, batch, directions, inputs, units, width, states, gates;
    bool has_lengths, projects, has_direct_path, needs_x, needs_weights;
    index_t x_strides[2], cotangent_strides[2];  // for the steps and the samples
    RecurrentWeight i2h, h2h, h2r;
    RecordColumns record;
    WorkColumns work;
    GradientColumns gradients;
};

// data: lengths (double), x, i2h, h2h, h2r, biases, states; outputs, final states, record, scratch.
// Returns the first sample whose length is not a whole number from 0 to `steps`, or -1.
index_t run_recurrence(const Kernels&, const Recurrence&, const RecurrentCell&, char** data);

// data: lengths, x, i2h, h2h, h2r, record, the cotangents of the outputs and of the final states;
// the gradients of x, the weights, the biases and the states, scratch.
index_t run_recurrence_gradient(const Kernels&, const Recurrence&, const RecurrentCell&, char** data);

}  // namespace glueball
