# The declarations of cpu/kernels.hpp, cpu/recurrence.hpp and cpu/threads.hpp.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

ctypedef void (*UfuncLoop)(char**, const ptrdiff_t*, const ptrdiff_t*, void*) noexcept nogil
ctypedef void (*LaneFunction)(const void*, int64_t, int64_t) noexcept nogil


cdef extern from "kernels.hpp" namespace "glueball" nogil:
    const int64_t BAG_ENTRY_BYTES, MOST_STREAMED, MOST_WINOGRAD_CHANNELS, MOST_FEW_TILES
    const int64_t SURVEY_STATISTICS, SURVEYED_CHANNELS
    const int64_t MOST_DEPTHWISE_TAPS, MOST_DEPTHWISE_CHANNELS, LAYER_NORM_ROWS
    const int64_t ATTENTION_TASKS, FEW_ATTENTION_ROWS, MOST_ATTENTION_WIDTH
    const int MAX_TILE_SLOTS, FIRST_BORROWED, MAX_BORROWED

    cdef cppclass LoopEntry:
        const char* name
        vector[int] inputs
        int output

    cdef struct BorrowedLoop:
        UfuncLoop function
        void* data
        int inputs
        ptrdiff_t steps[4]

    BorrowedLoop* borrowed_loops
    void run_loop(const LoopEntry*, int, void*, const void*, const void*, const void*, int64_t)

    cdef cppclass TileOperand:
        int itemsize
        bint is_output
        vector[int64_t] strides

    cdef struct TileInstruction:
        int loop, out, a, b, c

    cdef cppclass TileProgram:
        vector[int64_t] shape
        vector[TileOperand] operands
        vector[TileInstruction] instructions
        int slots, slot_itemsize

    ctypedef const TileProgram* TileProgramPointer "const glueball::TileProgram*"
    void plan_chain(TileProgram&, const LoopEntry*) except +

    cdef struct PlacedAxis:
        int64_t size, start, step, count, source_stride

    cdef cppclass Placement:
        int itemsize
        vector[PlacedAxis] axes

    cdef struct Axis:
        int64_t size, a, b, c, bias

    cdef cppclass Transposition:
        int itemsize
        vector[Axis] batch
        Axis rows, columns

    cdef struct Epilogue:
        bint has_bias, has_scale, has_residual, has_bounds
        float lowest, highest

    cdef cppclass Contraction:
        int dtype
        vector[Axis] batch, m, k
        Axis n
        Epilogue epilogue
        int64_t chunks, chunk_stride
        bint is_packed, is_dense
        int b_dtype

    cdef struct Winograd:
        int mode
        int64_t batch, height, width, channels, filters, row_pad, column_pad, chunks
        Epilogue epilogue
        int64_t strides[4]

    cdef struct WindowAxis:
        int64_t input, output, window, stride, pad, dilate

    cdef struct Depthwise:
        int64_t batch, channels
        WindowAxis height, width
        Epilogue epilogue

    cdef struct Reduction:
        int reducer, dtype
        int64_t outer, size, inner, chunks

    cdef struct Pooling:
        int dtype, mode
        bint backward
        int64_t batch, channels
        WindowAxis depth, height, width

    cdef struct Resampling:
        int dtype, mode
        int64_t outer, inputs, outputs, inner, step

    cdef struct BatchNorm:
        int dtype
        bint backward, batch_statistics
        int64_t outer, channels, inner, chunks
        double epsilon, momentum
        Epilogue epilogue

    cdef struct LayerNorm:
        int dtype
        bint backward, centred
        int64_t rows, size
        double epsilon

    cdef struct Softmax:
        int dtype, mode
        int64_t rows, classes

    cdef struct IndexAxis:
        int dtype
        bint adds, wraps
        int64_t count, size, stride

    cdef cppclass Indexed:
        int mode, dtype, itemsize
        vector[Axis] outer, inner
        int64_t count, step, lowest, highest

    cdef struct Masked:
        int mode, itemsize
        int64_t size, count

    cdef struct AttentionStrides:
        int64_t sample, head, token, last

    cdef struct Attention:
        int mode, dtype, stored_dtype, bias_dtype
        int64_t batch, heads, key_heads, queries, keys, width, value_width
        double scale, rate
        bint has_starts, has_stops, has_mask, has_bias, needs_bias
        AttentionStrides query, key, value, starts, stops, mask, bias, out, cotangent, bias_gradient, bias_parts
        int64_t sample_parts, head_parts, row_parts

    cdef struct Bags:
        int mode, dtype
        bint bounded, weighted
        int64_t bags, rows, width, stride

    cdef struct RowUpdate:
        int rule, dtype
        bint decays
        int64_t count, rows, width
        double numbers[9]

    cdef struct Scaling:
        int dtype
        bint summed
        int64_t count
        double factor

    cdef cppclass Kernels:
        const char* name
        vector[LoopEntry] loops
        int panel_width
        void tiles(const TileProgram&, const LoopEntry*, char**) except +
        void many_tiles(const vector[TileProgramPointer]&, const LoopEntry*, char**) except +
        void place(const Placement&, char**) except +
        void depthwise(const Depthwise&, char**) except +
        void layer_norm(const LayerNorm&, char**) except +
        void transpose(const Transposition&, char**) except +
        int64_t winograd(const Winograd&, char**) except +
        void contract(const Contraction&, char**) except +
        void reduce(const Reduction&, const TileProgram*, const LoopEntry*, char**) except +
        void pool(const Pooling&, char**) except +
        void resample(const Resampling&, char**) except +
        void batch_norm(const BatchNorm&, char**) except +
        int64_t softmax(const Softmax&, char**) except +
        void bernoulli(int64_t, int64_t, double, char**) except +
        void attend(const Attention&, char**) except +
        int64_t locate(const IndexAxis&, char**) except +
        void move_indexed(const Indexed&, char**) except +
        bint move_masked(const Masked&, char**) except +
        void bags(const Bags&, char**) except +
        bint update_rows(const RowUpdate&, char**) except +
        void scale(const Scaling&, char**) except +

    ctypedef const Kernels* KernelsPointer "const glueball::Kernels*"
    vector[KernelsPointer] supported_kernels() except +


cdef extern from "recurrence.hpp" namespace "glueball" nogil:
    const int64_t CELL_ROWS

    cdef struct RecurrentWeight:
        int64_t direction_stride, k_stride, n_stride
        bint is_packed

    cdef struct CellOperand:
        int area
        int64_t offset

    cdef cppclass RecurrentCell:
        TileProgram program
        vector[CellOperand] operands
        vector[double] constants

    cdef struct RecordColumns:
        int64_t states, size

    cdef struct WorkColumns:
        int64_t product, unprojected, size

    cdef struct GradientColumns:
        int64_t of_h, of_hidden, unprojected, size

    cdef struct Recurrence:
        int dtype
        int64_t steps, batch, directions, inputs, units, width, states, gates
        bint has_lengths, projects, has_direct_path, needs_x, needs_weights
        int64_t x_strides[2]
        int64_t cotangent_strides[2]
        RecurrentWeight i2h, h2h, h2r
        RecordColumns record
        WorkColumns work
        GradientColumns gradients

    int64_t run_recurrence(const Kernels&, const Recurrence&, const RecurrentCell&, char**) except +
    int64_t run_recurrence_gradient(const Kernels&, const Recurrence&, const RecurrentCell&, char**) except +


cdef extern from "quantized.hpp" namespace "glueball" nogil:
    cdef struct Quantized:
        int mode, bits
        int64_t rows, columns, depth
        Epilogue epilogue

    cdef cppclass QuantizedKernels:
        const char* name
        void run(const Quantized&, char**) except +

    int64_t quantized_input_bytes(const Quantized&)
    vector[QuantizedKernels] supported_quantized_kernels() except +


cdef extern from "threads.hpp" namespace "glueball" nogil:
    int thread_count()
    void set_thread_count(int)
    void run_in_lanes(int64_t, int, LaneFunction, const void*) except +
