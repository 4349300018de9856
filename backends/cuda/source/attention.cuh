// Attention forwards, a tile of keys at a time, with the running softmax of Milakov and Gimelshein (2018).

namespace attention {

constexpr float LOWEST = -0x1.fffffep127f;  // where a peak starts, so that a hidden score less the peak is not NaN

// Of the weights of a row, or of those in one part of its keys. The sum is negative if it sees no key there.
struct Total {
    float peak, sum;

    // A row whose scores have all overflowed is NaN.
    ALWAYS_INLINE float inverse() const { return sum < 0 ? 0 : sum == 0 ? not_a_number<float>() : 1 / sum; }

    // The two stay apart, since a large peak would swallow the logarithm. Without `inverse_sums`, it is as in cuDNN.
    ALWAYS_INLINE void put(float* peaks, float* inverse_sums, index_t position) const {
        if (inverse_sums) peaks[position] = peak, inverse_sums[position] = inverse();
        else peaks[position] = peak + std::log(sum);
    }
};

// With several `parts`, each block takes one part of its rows' keys, and leaves the rest to `join_parts`.
template <class Tiles, class Given, class T>
ALWAYS_INLINE void forward(const Given& given, const std::uint8_t* doubts, T* out, float* peaks, float* inverse_sums,
                           float* partial_sums, Total* totals, index_t parts) {
    using Kept = Share<Tiles, Tiles::KEPT>;
    using Other = Share<Tiles, Tiles::STEP>;
    constexpr int STEP = Tiles::STEP, SCORES = Tiles::SCORES;
    auto& shared = *dynamic_shared<Shared<Tiles, 1>>();
    const index_t tiles = ceil_div(given.rows(), Tiles::KEPT);
    for (const index_t task : block_stride(given.batch * given.key_heads * tiles * parts)) {
        const index_t part = task % parts, problem = task / parts / tiles;
        if (is_settled(doubts, problem)) continue;
        // The last rows have the most keys in causal attention, so they go first.
        const index_t first_row = (tiles - 1 - task / parts % tiles) * Tiles::KEPT, own_row = first_row + Kept::token();
        Place of_key = given.key_at(problem, 0);
        const Place own = given.query_at(of_key, own_row);
        __syncthreads();
        // A query that is not finite has no finite score, which is enough to make its row NaN.
        given.query.template read<Kept>(own, given.width, own_row < given.rows()).put(shared.kept[0]);
        const Span all = shared.list(given.row_at(own, own_row < given.rows())).any;
        const index_t start = all.first / STEP * STEP, size = ceil_div(all.end - start, parts * STEP) * STEP;
        const Span keys = all.within({start + part * size, start + (part + 1) * size});

        typename Tiles::Features mixed = {};
        float peak[2] = {LOWEST, LOWEST}, sum[2] = {};
        unsigned seen = 0;
        Draws draws(given);
        for (index_t first = start + part * size; first < keys.end; first += STEP) {
            of_key.token = first + Other::token();
            Other key = given.key.template read<Other>(of_key, given.width, of_key.token < keys.end);
            Other value = given.value.template read<Other>(of_key, given.value_width, of_key.token < keys.end);
            if (value.clean() | !key.is_finite()) key.fill(~0u);  // NaN, and so is each of its scores
            __syncthreads();
            key.put(shared.others[0]), value.put(shared.others[1]);
            __syncthreads();
            const Reach& reach = shared.reaches[threadIdx.x / 32];
            if (reach.any.within({first, first + STEP}).is_empty()) continue;

            const Meeting<Tiles, true> meeting{shared.rows, first};
            typename Tiles::Scores scores = {};
            Tiles::compare(scores, shared.kept[0], shared.others[0]);
            seen |= ~meeting.finish(scores, given, reach.all.covers({first, first + STEP}));
            float highest[2] = {peak[0], peak[1]}, shrinkage[2];
            for_each<SCORES>([&](int half, int at) { highest[half] = std::fmax(highest[half], scores[half][at]); });
            for_each<1>([&](int half, int) {  // fmax passes over a NaN, which reaches the result by way of the sum
                highest[half] = Tiles::along_line(highest[half], [](float a, float b) { return std::fmax(a, b); });
                shrinkage[half] = decayed(peak[half] - highest[half]);
                peak[half] = highest[half], sum[half] *= shrinkage[half];
            });
            for_each<SCORES>([&](int half, int at) {
                scores[half][at] = decayed(scores[half][at] - peak[half]);
                sum[half] += scores[half][at];
            });
            for_each<Tiles::FEATURES>([&](int half, int at) { mixed[half][at] *= shrinkage[half]; });
            if constexpr (Given::DROPS) {
                const unsigned kept = draws.kept(meeting);
                for_each<SCORES>([&](int half, int at) {
                    if (!(kept & meeting.bit(half, at))) scores[half][at] = 0;
                });
            }
            Tiles::mix(mixed, scores, shared.others[1], shared.spare);
        }

        seen = Tiles::along_line(seen, [](unsigned a, unsigned b) { return a | b; });
        for_each<1>([&](int half, int) {
            const float whole = Tiles::along_line(sum[half], [](float a, float b) { return a + b; });
            const Total total{peak[half], seen >> half * SCORES & ((1u << SCORES) - 1) ? whole : -1};
            if (first_row + Tiles::line(half) >= given.rows()) return;
            const Place place = given.query_at(of_key, first_row + Tiles::line(half));
            if (parts > 1) {
                const index_t at = given.position(place) * parts + part;
                Tiles::put_line(partial_sums + at * given.value_width, given.value_width, mixed[half], 1);
                if (Tiles::quarter() == 0) totals[at] = total;
            } else {
                T* const token = out + given.merged_position(place) * given.value_width;
                Tiles::put_line(token, given.value_width, mixed[half], total.inverse() * given.gain);
                if (Tiles::quarter() == 0) total.put(peaks, inverse_sums, given.position(place));
            }
        });
    }
}

// A thread for each feature of each row, and whole warps for a row. The `shape` is (batch, heads, queries).
template <class T>
void join_parts(const float* partial_sums, const Total* totals, T* out, float* peaks, float* inverse_sums,
                Indices<3> shape, index_t width, index_t parts, double gain) {
    const index_t lanes = ceil_div(width, 32) * 32;
    for (const index_t i : grid_stride(shape.product() * lanes)) {
        const index_t position = i / lanes, feature = i % lanes;
        const Total* const own = totals + position * parts;
        float peak = LOWEST, sum = 0, mixed = 0;
        bool sees = false;
        for (index_t part = threadIdx.x % 32; part < parts; part += 32) peak = std::fmax(peak, own[part].peak);
        peak = across_warp(peak, [](float a, float b) { return std::fmax(a, b); });
        if (feature >= width) continue;
        _Pragma("unroll 8")
        for (int part = 0; part < parts; ++part) {
            const float factor = decayed(own[part].peak - peak);
            mixed = std::fma(factor, partial_sums[(position * parts + part) * width + feature], mixed);
            sees |= !(own[part].sum < 0);
            sum = std::fma(factor, own[part].sum < 0 ? 0 : own[part].sum, sum);
        }
        const Total total{peak, sees ? sum : -1};
        const Indices<3> place = unravel(position, shape);
        const index_t token = (place[0] * shape[2] + place[2]) * shape[1] + place[1];
        out[token * width + feature] = convert<T>(mixed * (total.inverse() * float(gain)));
        if (feature == 0) total.put(peaks, inverse_sums, position);
    }
}

}  // namespace attention
