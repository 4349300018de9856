// The samples are ranked by length, the longest first, so those that a step has are always the first few. Each such
// pair of a step and a sample gets a row, and the rows lie step after step without gaps. Matmuls over all the steps
// thus see no padding. Nothing that is computed depends on how the threads share the samples.
#include "recurrence.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "threads.hpp"

namespace glueball {
namespace {

#define ALWAYS_INLINE inline
#include "iteration.hpp"

// A thread's share of the batch has enough rows to be worth reading the weights for.
constexpr index_t FEWEST_ROWS = 8;
// Multiply-adds of a step, for each thread, from which the threads do better to share every matmul than to stand idle.
constexpr index_t LONG_STEP = 1 << 18;

index_t first_bad_length(const Recurrence& spec, char** data) {
    const double* lengths = reinterpret_cast<double*>(data[0]);
    for (index_t sample = 0; spec.has_lengths && sample < spec.batch; ++sample) {
        const double length = lengths[sample];
        if (!(length >= 0 && length <= double(spec.steps) && std::floor(length) == length)) return sample;
    }
    return -1;
}

struct Schedule {
    std::vector<index_t> samples, lengths;  // by rank
    std::vector<index_t> starts;            // each step's first row, and last the number of rows

    Schedule(const Recurrence& spec, const double* given) : samples(spec.batch), lengths(spec.batch, spec.steps) {
        std::iota(samples.begin(), samples.end(), 0);
        if (spec.has_lengths) {
            // A copy within the bounds, in case another thread is writing to the lengths.
            std::vector<index_t> own(spec.batch);
            for (index_t sample : samples) own[sample] = index_t(std::fmin(std::fmax(given[sample], 0), spec.steps));
            std::stable_sort(samples.begin(), samples.end(), [&](index_t a, index_t b) { return own[a] > own[b]; });
            for (index_t rank = 0; rank < spec.batch; ++rank) lengths[rank] = own[samples[rank]];
        }
        starts.push_back(0);
        for (index_t step = 0, running = spec.batch; step < spec.steps; ++step) {
            while (running > 0 && lengths[running - 1] <= step) --running;
            starts.push_back(starts.back() + running);
        }
    }

    index_t rows() const { return starts.back(); }
    index_t running(index_t step) const { return starts[step + 1] - starts[step]; }
};

template <class T>
struct Rows {
    T* first;
    index_t stride, direction_stride;

    T* at(index_t direction, index_t row) const { return first + direction * direction_stride + row * stride; }
    Rows from_column(index_t column) const { return {first + column, stride, direction_stride}; }
};

// Some ranks in one direction, which go through all their steps without waiting for any others.
struct Lane {
    index_t direction, begin, end;
    // Its own descriptions, whose number of rows it changes from step to step.
    Contraction recur, project;
    TileProgram cell;
};

// What the two passes share. An operand that the layer does not have is empty.
template <class T>
class Pass {
protected:
    Pass(const Kernels& kernels, const Recurrence& spec, const RecurrentCell& cell, char** data, char* record,
         char* scratch)
        : kernels_(kernels), spec_(spec), cell_(cell), schedule_(spec, reinterpret_cast<double*>(data[0])),
          is_padded_(schedule_.rows() < spec.steps * spec.batch),
          constants_(cell.constants.begin(), cell.constants.end()),
          x_(values(data[1])), i2h_(values(data[2])), h2h_(values(data[3])), h2r_(values(data[4])),
          record_{values(record), spec.record.size, schedule_.rows() * spec.record.size},
          work_{values(scratch), spec.work.size, spec.batch * spec.work.size},
          gradients_{work_.at(spec.directions, 0), spec.gradients.size, schedule_.rows() * spec.gradients.size},
          packed_x_{gradients_.at(spec.directions, 0), spec.inputs, 0} {}

    static T* values(char* operand) { return reinterpret_cast<T*>(operand); }

    // Calls body(step, rank, sample) for the padding too.
    template <class Body>
    void for_each_position(index_t elements, const Body& body) const {
        parallel_ranges(spec_.steps, spec_.batch * elements, [&](index_t begin, index_t end) {
            for (index_t step = begin; step < end; ++step)
                for (index_t rank = 0; rank < spec_.batch; ++rank) body(step, rank, schedule_.samples[rank]);
        });
    }

    void pack_x() const {
        for_each_position(spec_.inputs, [&](index_t step, index_t rank, index_t sample) {
            if (rank < schedule_.running(step))
                std::copy_n(x_ + step * spec_.x_strides[0] + sample * spec_.x_strides[1], spec_.inputs,
                            packed_x_.at(0, schedule_.starts[step] + rank));
        });
    }

    // Runs step(lane, step, rows) in the order of time, or against it, between two sets of states.
    template <class Step>
    void run_lanes(const Contraction& recur, const Contraction& project, bool is_reversed, char* first_states,
                   char* last_states, const Step& step) const {
        const auto run = [&](Lane& lane) {
            const auto of_rank = [&](char* states, index_t rank) {
                return values(states) + (lane.direction * spec_.batch + schedule_.samples[rank]) * spec_.states;
            };
            for (index_t rank = lane.begin; rank < lane.end; ++rank)
                std::copy_n(of_rank(first_states, rank), spec_.states, work_.at(lane.direction, rank));
            const index_t longest = schedule_.lengths[lane.begin];
            for (index_t done = 0; done < longest; ++done) {
                const index_t time = (lane.direction == 1) != is_reversed ? longest - 1 - done : done;
                const index_t rows = std::min(lane.end, schedule_.running(time)) - lane.begin;
                lane.recur.m[0].size = lane.project.m[0].size = rows;
                lane.cell.shape[0] = cell_.program.shape[0] / CELL_ROWS * rows;
                step(lane, time, rows);
            }
            for (index_t rank = lane.begin; rank < lane.end; ++rank)
                std::copy_n(work_.at(lane.direction, rank), spec_.states, of_rank(last_states, rank));
        };
        const index_t threads = thread_count();
        const index_t even_shares = threads / std::gcd(threads, spec_.directions);
        const index_t shares = std::clamp<index_t>(spec_.batch / FEWEST_ROWS, 1, even_shares);
        const index_t step_work = spec_.batch * spec_.gates * spec_.width;
        const bool shares_matmuls = shares * spec_.directions < threads && step_work >= threads * LONG_STEP;
        const bool is_short = schedule_.rows() * spec_.gates < TASK_ELEMENTS / 4 && step_work < LONG_STEP;
        std::vector<Lane> lanes = lanes_of(shares_matmuls || is_short ? 1 : shares, recur, project);
        if (shares_matmuls || is_short) std::for_each(lanes.begin(), lanes.end(), run);
        else parallel_for(index_t(lanes.size()), [&](index_t lane) { run(lanes[lane]); });
    }

    void run_cell(const Lane& lane, index_t row) const {
        const T* const areas[] = {constants_.data(), record_.at(lane.direction, row),
                                  work_.at(lane.direction, lane.begin), gradients_.at(lane.direction, row)};
        char* operands[MAX_TILE_SLOTS];
        for (std::size_t slot = 0; slot < cell_.operands.size(); ++slot)
            operands[slot] = bytes(areas[cell_.operands[slot].area] + cell_.operands[slot].offset);
        kernels_.tiles(lane.cell, kernels_.loops.data(), operands);
    }

    Contraction contraction(Axis batch, Axis m, Axis k, Axis n) const {
        return {spec_.dtype, {batch}, {m}, {k}, n, Epilogue{}, 1, 0, false, false, spec_.dtype};
    }

    // `c = a @ weight` in one direction, for a number of rows that is yet to be set.
    Contraction by_weight(const Rows<T>& a, const RecurrentWeight& weight, const Rows<T>& c, index_t k,
                          index_t n) const {
        Contraction product = contraction({1}, {0, a.stride, 0, c.stride}, {k, 1, weight.k_stride},
                                          {n, 0, weight.n_stride});
        product.is_packed = weight.is_packed;
        return product;
    }

    // `extra` is the bias or the residual, if the epilogue has one.
    void multiply(const Contraction& product, const T* a, const T* b, T* c, const T* extra = nullptr) const {
        char* operands[] = {bytes(a), bytes(b), bytes(product.epilogue.operands() ? extra : c), bytes(c)};
        kernels_.contract(product, operands);
    }

    const Kernels& kernels_;
    const Recurrence& spec_;
    const RecurrentCell& cell_;
    const Schedule schedule_;
    const bool is_padded_;  // otherwise the rows are in the order of x
    const std::vector<T> constants_;
    const T *const x_, *const i2h_, *const h2h_, *const h2r_;
    const Rows<T> record_, work_, gradients_, packed_x_;  // the last three make up the scratch space

private:
    static char* bytes(const T* operand) { return reinterpret_cast<char*>(const_cast<T*>(operand)); }

    // Shares of about equally many rows.
    std::vector<Lane> lanes_of(index_t shares, const Contraction& recur, const Contraction& project) const {
        std::vector<Lane> lanes;
        for (index_t direction = 0; direction < spec_.directions; ++direction)
            for (index_t share = 1, end = 0, rows = 0; end < spec_.batch; ++share) {
                const index_t begin = end, wanted = schedule_.rows() * share / shares;
                do rows += schedule_.lengths[end++];
                while (end < spec_.batch && (share == shares || rows + schedule_.lengths[end] / 2 < wanted));
                lanes.push_back({direction, begin, end, recur, project, cell_.program});
            }
        return lanes;
    }
};

template <class T>
class Forward : Pass<T> {
    using Base = Pass<T>;
    using Base::spec_, Base::schedule_, Base::record_, Base::work_, Base::packed_x_;
    using Base::is_padded_, Base::values, Base::by_weight, Base::multiply;

public:
    Forward(const Kernels& kernels, const Recurrence& spec, const RecurrentCell& cell, char** data)
        : Base(kernels, spec, cell, data, data[9], data[10]), data_(data), biases_(values(data[5])),
          outputs_(values(data[7])), from_state_(work_.from_column(spec.work.product)),
          unprojected_(work_.from_column(spec.work.unprojected)) {}

    void run() const {
        this->pack_x();
        if (schedule_.rows() > 0) multiply_inputs();
        if (is_padded_) clear_padding();
        Contraction recur = by_weight(work_, spec_.h2h, from_state_, spec_.width, spec_.gates);
        recur.epilogue.has_bias = true;
        const Contraction project = by_weight(unprojected_, spec_.h2r, work_, spec_.units, spec_.width);
        this->run_lanes(recur, project, false, data_[6], data_[8],
                        [&](const Lane& lane, index_t time, index_t rows) { step(lane, time, rows); });
    }

private:
    const T* i2h_bias(index_t direction) const { return biases_ + 2 * direction * spec_.gates; }

    T* output_at(index_t time, index_t sample, index_t direction) const {
        return outputs_ + ((time * spec_.batch + sample) * spec_.directions + direction) * spec_.width;
    }

    void multiply_inputs() const {
        if (spec_.inputs == 0) {
            for (index_t direction = 0; direction < spec_.directions; ++direction)
                for (index_t row = 0; row < schedule_.rows(); ++row)
                    std::copy_n(i2h_bias(direction), spec_.gates, record_.at(direction, row));
            return;
        }
        Contraction product = by_weight(packed_x_, spec_.i2h, record_, spec_.inputs, spec_.gates);
        product.batch[0] = {spec_.directions, 0, spec_.i2h.direction_stride, record_.direction_stride, 2 * spec_.gates};
        product.m[0].size = schedule_.rows();
        product.epilogue.has_bias = true;
        // The kernels for a few rows round differently, and packed weights never get to them. A second axis keeps the
        // others off them too, in case the lengths leave only a few.
        if (is_padded_) product.k.insert(product.k.begin(), Axis{1});
        multiply(product, packed_x_.first, this->i2h_, record_.first, biases_);
    }

    void clear_padding() const {
        const index_t size = spec_.directions * spec_.width;
        this->for_each_position(size, [&](index_t time, index_t rank, index_t sample) {
            if (rank >= schedule_.running(time)) std::fill_n(output_at(time, sample, 0), size, T(0));
        });
    }

    void step(const Lane& lane, index_t time, index_t rows) const {
        const index_t direction = lane.direction, first = schedule_.starts[time] + lane.begin;
        T* const hidden = work_.at(direction, lane.begin);
        for (index_t i = 0; i < rows; ++i)
            std::copy_n(hidden + i * work_.stride, spec_.states,
                        record_.at(direction, first + i) + spec_.record.states);
        multiply(lane.recur, hidden, this->h2h_ + direction * spec_.h2h.direction_stride,
                 from_state_.at(direction, lane.begin), i2h_bias(direction) + spec_.gates);
        this->run_cell(lane, first);
        if (spec_.projects)
            multiply(lane.project, unprojected_.at(direction, lane.begin),
                     this->h2r_ + direction * spec_.h2r.direction_stride, hidden);
        for (index_t i = 0; i < rows; ++i)
            std::copy_n(hidden + i * work_.stride, spec_.width,
                        output_at(time, schedule_.samples[lane.begin + i], direction));
    }

    char** const data_;
    const T* const biases_;
    T* const outputs_;
    const Rows<T> from_state_, unprojected_;
};

template <class T>
class Backward : Pass<T> {
    using Base = Pass<T>;
    using Base::spec_, Base::schedule_, Base::record_, Base::work_, Base::gradients_, Base::packed_x_;
    using Base::is_padded_, Base::values, Base::contraction, Base::by_weight, Base::multiply;

public:
    Backward(const Kernels& kernels, const Recurrence& spec, const RecurrentCell& cell, char** data)
        : Base(kernels, spec, cell, data, data[5], data[12]), data_(data), of_outputs_(values(data[6])),
          of_h_(gradients_.from_column(spec.gradients.of_h)),
          of_hidden_(gradients_.from_column(spec.gradients.of_hidden)),
          of_unprojected_(work_.from_column(spec.work.unprojected)) {}

    void run() const {
        Contraction recur = by_weight(of_h_, spec_.h2h, work_, spec_.gates, spec_.width);
        recur.epilogue.has_residual = spec_.has_direct_path;
        const Contraction project = by_weight(work_, spec_.h2r, of_unprojected_, spec_.width, spec_.units);
        this->run_lanes(recur, project, true, data_[7], data_[11],
                        [&](const Lane& lane, index_t time, index_t rows) { step(lane, time, rows); });
        if (spec_.needs_weights) find_of_weights(values(data_[9]), values(data_[10]));
        if (spec_.needs_x && spec_.inputs > 0) find_of_x(values(data_[8]));
    }

private:
    void step(const Lane& lane, index_t time, index_t rows) const {
        const index_t direction = lane.direction, first = schedule_.starts[time] + lane.begin, width = spec_.width;
        T* const carried = work_.at(direction, lane.begin);
        for (index_t i = 0; i < rows; ++i) {
            const T* const of_output = of_outputs_ + time * spec_.cotangent_strides[0] + direction * width +
                                       schedule_.samples[lane.begin + i] * spec_.cotangent_strides[1];
            T* const sum = carried + i * work_.stride;
            for (index_t column = 0; column < width; ++column) sum[column] += of_output[column];
            if (spec_.projects) std::copy_n(sum, width, of_hidden_.at(direction, first + i));
        }
        if (spec_.projects)
            multiply(lane.project, carried, this->h2r_ + direction * spec_.h2r.direction_stride,
                     of_unprojected_.at(direction, lane.begin));
        this->run_cell(lane, first);
        multiply(lane.recur, of_h_.at(direction, first), this->h2h_ + direction * spec_.h2h.direction_stride, carried,
                 carried + spec_.work.product);
    }

    // `sums = a.T @ b` over all the rows, as an (m, n) for each direction.
    void sum_products(const Rows<T>& a, const Rows<T>& b, index_t m, index_t n, T* sums, index_t apart) const {
        if (n == 0) return;
        const Contraction product = contraction({spec_.directions, a.direction_stride, b.direction_stride, apart},
                                                {m, 1, 0, n}, {schedule_.rows(), a.stride, b.stride}, {n, 0, 1});
        multiply(product, a.first, b.first, sums);
    }

    void find_of_weights(T* of_weights, T* of_biases) const {
        const index_t gates = spec_.gates, i2h_size = gates * spec_.inputs, h2h_size = gates * spec_.width;
        const index_t apart = i2h_size + h2h_size + (spec_.projects ? spec_.width * spec_.units : 0);
        if (schedule_.rows() == 0) {
            std::fill_n(of_weights, spec_.directions * apart, T(0));
            std::fill_n(of_biases, spec_.directions * 2 * gates, T(0));
            return;
        }
        this->pack_x();
        sum_products(gradients_, packed_x_, gates, spec_.inputs, of_weights, apart);
        sum_products(of_h_, record_.from_column(spec_.record.states), gates, spec_.width, of_weights + i2h_size, apart);
        if (spec_.projects)
            sum_products(of_hidden_, gradients_.from_column(spec_.gradients.unprojected), spec_.width, spec_.units,
                         of_weights + i2h_size + h2h_size, apart);
        T one = 1;
        const Rows<T> ones{&one, 0, 0};
        // Where the gates of the state have a gradient of their own, it follows that of the input's, as the biases do.
        if (spec_.gradients.of_h) return sum_products(ones, gradients_, 1, 2 * gates, of_biases, 2 * gates);
        sum_products(ones, gradients_, 1, gates, of_biases, 2 * gates);
        for (index_t direction = 0; direction < spec_.directions; ++direction, of_biases += 2 * gates)
            std::copy_n(of_biases, gates, of_biases + gates);
    }

    void find_of_x(T* of_x) const {
        const index_t inputs = spec_.inputs;
        Contraction product = by_weight(gradients_, spec_.i2h, packed_x_, spec_.gates, inputs);
        product.m[0].size = schedule_.rows();
        if (spec_.directions > 1)
            product.k.insert(product.k.begin(),
                             {spec_.directions, gradients_.direction_stride, spec_.i2h.direction_stride});
        if (schedule_.rows() > 0) multiply(product, gradients_.first, this->i2h_, is_padded_ ? packed_x_.first : of_x);
        if (!is_padded_) return;
        this->for_each_position(inputs, [&](index_t time, index_t rank, index_t sample) {
            T* const to = of_x + (time * spec_.batch + sample) * inputs;
            if (rank < schedule_.running(time)) std::copy_n(packed_x_.at(0, schedule_.starts[time] + rank), inputs, to);
            else std::fill_n(to, inputs, T(0));
        });
    }

    char** const data_;
    const T* const of_outputs_;
    const Rows<T> of_h_, of_hidden_, of_unprojected_;
};

template <template <class> class Way>
index_t run_pass(const Kernels& kernels, const Recurrence& spec, const RecurrentCell& cell, char** data) {
    const index_t bad = first_bad_length(spec, data);
    if (bad >= 0) return bad;
    if (spec.dtype == FLOAT32) Way<float>(kernels, spec, cell, data).run();
    else Way<double>(kernels, spec, cell, data).run();
    return -1;
}

}  // namespace

index_t run_recurrence(const Kernels& kernels, const Recurrence& spec, const RecurrentCell& cell, char** data) {
    return run_pass<Forward>(kernels, spec, cell, data);
}

index_t run_recurrence_gradient(const Kernels& kernels, const Recurrence& spec, const RecurrentCell& cell,
                                char** data) {
    return run_pass<Backward>(kernels, spec, cell, data);
}

}  // namespace glueball
