// Pooling with channels last, in packs of channels. A winner tells where a window's first maximum is: by its position
// in the image or, in one byte, by its offset in the window.

enum PoolMode { POOL_MAX, POOL_MAX_BY_OFFSET, POOL_SUM, POOL_MEAN, POOL_MEAN_OF_PADDED };

template <class T, int MODE>
using PoolWinner = std::conditional_t<MODE == POOL_MAX_BY_OFFSET, std::uint8_t, Winner<T>>;

// Divides a number below 2**31 by a product and a shift (Granlund and Montgomery, 1994).
template <class Index>
struct Divisor {
    Index value;
    unsigned factor, shift;

    ALWAYS_INLINE Divisor(Indices<3> parts) : value(parts[0]), factor(parts[1]), shift(parts[2]) {}
    ALWAYS_INLINE Index quotient(Index number) const {
        return sizeof(Index) == 4 ? Index(std::uint64_t(unsigned(number)) * factor >> shift) : number / value;
    }
    // Leaves the quotient in `number`.
    ALWAYS_INLINE Index split_off(Index& number) const {
        const Index whole = number;
        number = quotient(whole);
        return whole - number * value;
    }
};

template <class Index>
struct PoolAxis {
    Index inputs, outputs, window, pad;
    Divisor<Index> stride, threads;  // there is a thread for each output, or going back for each input

    ALWAYS_INLINE PoolAxis(Indices<10> axis)
        : inputs(axis[0]), outputs(axis[1]), window(axis[2]), pad(axis[3]),
          stride(Indices<3>{{axis[4], axis[5], axis[6]}}), threads(Indices<3>{{axis[7], axis[8], axis[9]}}) {}

    ALWAYS_INLINE Index start(Index output) const { return output * stride.value - pad; }
    ALWAYS_INLINE Index first_input(Index output) const { return std::max<Index>(start(output), 0); }
    ALWAYS_INLINE Index end_of_inputs(Index output) const { return std::min(start(output) + window, inputs); }
    ALWAYS_INLINE Index first_output(Index input) const {
        return stride.quotient(std::max<Index>(input + pad - window + stride.value, 0));
    }
    ALWAYS_INLINE Index end_of_outputs(Index input) const {
        return std::min(stride.quotient(input + pad) + 1, outputs);
    }
    ALWAYS_INLINE Index divisor(int mode, Index output) const {
        if (mode == POOL_MEAN) return end_of_inputs(output) - first_input(output);
        return mode == POOL_MEAN_OF_PADDED ? std::min(window, inputs + pad - start(output)) : 1;
    }
};

template <class Index>
struct Place {
    Index d, h, w;
};

template <class Index, int MODE>
struct Windows {
    PoolAxis<Index> depth, height, width;

    // Leaves the sample in `number`.
    ALWAYS_INLINE Place<Index> split_off(Index& number) const {
        const Index w = width.threads.split_off(number), h = height.threads.split_off(number);
        return {depth.threads.split_off(number), h, w};
    }
    ALWAYS_INLINE Index pixel(Place<Index> in) const { return (in.d * height.inputs + in.h) * width.inputs + in.w; }
    ALWAYS_INLINE int winner(Place<Index> in, Place<Index> out) const {
        if (MODE != POOL_MAX_BY_OFFSET) return int(pixel(in));
        const Index row = (in.d - depth.start(out.d)) * height.window + in.h - height.start(out.h);
        return int(row * width.window + in.w - width.start(out.w));
    }
    ALWAYS_INLINE int divisor(Place<Index> out) const {
        return int(depth.divisor(MODE, out.d) * height.divisor(MODE, out.h) * width.divisor(MODE, out.w));
    }
};

// The sum of two is the better: the last NaN, or else the first maximum.
template <class T>
struct Candidate {
    T value;
    int winner;

    ALWAYS_INLINE Candidate operator+(Candidate other) const {
        const Candidate first = winner < other.winner ? *this : other, last = winner < other.winner ? other : *this;
        const bool is_beaten = last.value > first.value || last.value != last.value;
        return is_beaten ? last : first;
    }
};

// A block has `lanes` packs of results. If it has more threads, they share each window, `across` of them in a row.
template <class T, int WIDTH, int MODE, class Index, bool IS_SHARED>
void pool(const T* x, T* y, PoolWinner<T, MODE>* winners, index_t count, Divisor<Index> packs, PoolAxis<Index> depth,
          PoolAxis<Index> height, PoolAxis<Index> width, int lanes, int across) {
    constexpr bool TAKES_MAXIMUM = MODE <= POOL_MAX_BY_OFFSET;
    const Windows<Index, MODE> windows{depth, height, width};
    const int member = IS_SHARED ? threadIdx.x / lanes : 0, down = IS_SHARED ? blockDim.x / lanes / across : 1;
    if (!IS_SHARED) across = 1;
    for (const index_t block : block_stride((count + lanes - 1) >> __popcll(lanes - 1))) {
        const index_t i = block * lanes + (threadIdx.x & (lanes - 1));
        Index sample = Index(std::min(i, count - 1));
        const Index pack = packs.split_off(sample);
        const Place<Index> out = windows.split_off(sample);
        const Place<Index> first{depth.first_input(out.d), height.first_input(out.h), width.first_input(out.w)};
        const Index image = sample * depth.inputs * height.inputs * width.inputs;
        Pack<std::conditional_t<TAKES_MAXIMUM, Candidate<Real<T>>, Partial<T>>, WIDTH> own = {};
        if constexpr (TAKES_MAXIMUM) {
            UNROLLED
            for (int lane = 0; lane < WIDTH; ++lane) own[lane] = {-infinity<Real<T>>(), windows.winner(first, out)};
        }
        for (Index d = first.d; d < depth.end_of_inputs(out.d); ++d)
            for (Index h = first.h + member / across; h < height.end_of_inputs(out.h); h += down)
                for (Index w = first.w + member % across; w < width.end_of_inputs(out.w); w += across) {
                    const Index at = (image + windows.pixel({d, h, w})) * packs.value + pack;
                    const auto values = converted<Real<T>>(load<WIDTH>(x + index_t(at) * WIDTH));
                    const int winner = windows.winner({d, h, w}, out);
                    UNROLLED
                    for (int lane = 0; lane < WIDTH; ++lane) {
                        const Real<T> value = values[lane];
                        if constexpr (!TAKES_MAXIMUM) own[lane] += value;
                        else if ((value > own[lane].value) | (value != value)) own[lane] = {value, winner};
                    }
                }
        if constexpr (IS_SHARED) add_down_block(own, lanes);
        if (i >= count || member != 0) continue;
        Pack<T, WIDTH> results;
        Pack<PoolWinner<T, MODE>, WIDTH> places;
        UNROLLED
        for (int lane = 0; lane < WIDTH; ++lane) {
            if constexpr (TAKES_MAXIMUM) results[lane] = convert<T>(own[lane].value), places[lane] = own[lane].winner;
            else results[lane] = convert<T>(own[lane] / windows.divisor(out));
        }
        store_global(y + i * WIDTH, results);
        if (TAKES_MAXIMUM) store_global(winners + i * WIDTH, places);
    }
}

// Each input looks through the windows that cover it, so no two threads add to one place.
template <class T, int WIDTH, int MODE, class Index>
void pool_backward(const T* gradient, const PoolWinner<T, MODE>* winners, T* out, index_t count, Divisor<Index> packs,
                   PoolAxis<Index> depth, PoolAxis<Index> height, PoolAxis<Index> width) {
    const Windows<Index, MODE> windows{depth, height, width};
    for (const index_t i : grid_stride(count)) {
        Index sample = Index(i);
        const Index pack = packs.split_off(sample);
        const Place<Index> in = windows.split_off(sample);
        Pack<Real<T>, WIDTH> sums = {};
        for (Index d = depth.first_output(in.d); d < depth.end_of_outputs(in.d); ++d)
            for (Index h = height.first_output(in.h); h < height.end_of_outputs(in.h); ++h)
                for (Index w = width.first_output(in.w); w < width.end_of_outputs(in.w); ++w) {
                    const Index pixel = ((sample * depth.outputs + d) * height.outputs + h) * width.outputs + w;
                    const index_t from = index_t(pixel * packs.value + pack) * WIDTH;
                    const auto terms = converted<Real<T>>(load<WIDTH>(gradient + from));
                    if constexpr (MODE <= POOL_MAX_BY_OFFSET) {
                        const auto places = load<WIDTH>(winners + from);
                        const int winner = windows.winner(in, {d, h, w});
                        UNROLLED
                        for (int lane = 0; lane < WIDTH; ++lane) sums[lane] += places[lane] == winner ? terms[lane] : 0;
                    } else {
                        const Real<T> divisor = windows.divisor({d, h, w}), share = 1 / divisor;
                        UNROLLED
                        for (int lane = 0; lane < WIDTH; ++lane)
                            sums[lane] += IS_16_BIT_FLOAT<T> ? terms[lane] * share : terms[lane] / divisor;
                    }
                }
        store_global(out + i * WIDTH, converted<T>(sums));
    }
}
