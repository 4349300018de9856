// Attention backwards, which computes the weights again from the statistics (Dao et al., "FlashAttention", 2022).
//
// One kernel keeps rows and the other keys, so that each gradient is summed by one thread, in a fixed order.

namespace attention {

// Turns the scores into the weights that dropout leaves, and the gradients of those into the gradients of the scores.
template <class Tiles, bool LINES_ARE_ROWS, class Given>
ALWAYS_INLINE void go_back(typename Tiles::Scores& scores, typename Tiles::Scores& gradients, const Given& given,
                           const Meeting<Tiles, LINES_ARE_ROWS>& meeting, Draws& draws, bool is_in_range) {
    meeting.finish(scores, given, is_in_range);
    const unsigned kept = Given::DROPS ? draws.kept(meeting) : 0;
    for_each<Tiles::SCORES>([&](int half, int at) {
        const Terms terms = meeting.row(half, at).terms;
        const bool is_visible = scores[half][at] != -infinity<float>();
        const float weight = decayed(scores[half][at] - terms.peak) * terms.inverse_sum;
        const float factor = !Given::DROPS ? 1 : kept & meeting.bit(half, at) ? given.gain : 0;
        gradients[half][at] = is_visible ? weight * std::fma(gradients[half][at], factor, -terms.centre) : 0;
        scores[half][at] = is_visible ? weight * factor : 0;
    });
}

// A row that is NaN passes that on to all it sees, unless no loss reads it. One that passes on nothing gets zeros.
template <class Kept>
ALWAYS_INLINE Terms terms_of(float peak, float inverse_sum, Kept& cotangent, const Kept& out) {
    struct Summary {
        float centre;
        bool is_bad, is_read;
    };
    Summary own{0, cotangent.clean(), false};
    UNROLLED
    for (int at = 0; at < Kept::COUNT * Kept::SIZE; ++at) {
        const float g = cotangent(at / Kept::SIZE, at % Kept::SIZE);
        own.centre = std::fma(g, out(at / Kept::SIZE, at % Kept::SIZE), own.centre);
        own.is_read |= g != 0;
    }
    const auto join = [](Summary a, Summary b) {
        return Summary{a.centre + b.centre, a.is_bad || b.is_bad, a.is_read || b.is_read};
    };
    const Summary all = across_warp(own, join, Kept::TEAM);
    if (inverse_sum > 0 && !all.is_bad) return {peak, inverse_sum, all.centre};
    return inverse_sum != 0 && (all.is_bad || all.is_read) ? Terms{not_a_number<float>(), 1, 0} : Terms{};
}

// It leaves each row's `terms` and each tile's `reaches` for `key_gradients`. `of_scores` may be null.
template <class Tiles, class Given, class T>
ALWAYS_INLINE void query_gradients(const Given& given, const Strided<T>& cotangent, const std::uint8_t* doubts,
                                   const T* out, const float* peaks, const float* inverse_sums, T* of_query,
                                   float* of_scores, Terms* terms, Reach* reaches) {
    using Kept = Share<Tiles, Tiles::KEPT>;
    using Other = Share<Tiles, Tiles::STEP>;
    constexpr int STEP = Tiles::STEP;
    auto& shared = *dynamic_shared<Shared<Tiles, 2>>();
    const index_t tiles = ceil_div(given.rows(), Tiles::KEPT);
    for (const index_t task : block_stride(given.batch * given.key_heads * tiles)) {
        const index_t problem = task / tiles, tile = tiles - 1 - task % tiles;
        if (is_settled(doubts, problem)) continue;
        const index_t first_row = tile * Tiles::KEPT, own_row = first_row + Kept::token();
        const bool exists = own_row < given.rows();
        Place of_key = given.key_at(problem, 0);
        const Place own = given.query_at(of_key, own_row);
        Row row = given.row_at(own, exists);
        Kept query = given.query.template read<Kept>(own, given.width, exists);
        Kept g = cotangent.template read<Kept>(own, given.value_width, exists);
        const Kept result(out + given.merged_position(own) * given.value_width, 1, given.value_width);
        row.terms = terms_of(peaks[row.position], inverse_sums ? inverse_sums[row.position] : 1, g, result);
        if (row.terms.inverse_sum == 0) row.keys = {};
        if (exists && Kept::leads()) terms[row.position] = row.terms;
        query.clean();  // the statistics know of it already, as they do of keys and values
        __syncthreads();
        query.put(shared.kept[0]), g.put(shared.kept[1]);
        const Reach all = shared.list(row);
        if (threadIdx.x == 0) reaches[problem * tiles + tile] = all;

        typename Tiles::Features sums = {};
        Draws draws(given);
        for (index_t first = all.any.first / STEP * STEP, end = all.any.end; first < end; first += STEP) {
            of_key.token = first + Other::token();
            Other key = given.key.template read<Other>(of_key, given.width, of_key.token < end);
            Other value = given.value.template read<Other>(of_key, given.value_width, of_key.token < end);
            key.clean(), value.clean();
            __syncthreads();
            key.put(shared.others[0]), value.put(shared.others[1]);
            __syncthreads();
            const Reach& reach = shared.reaches[threadIdx.x / 32];
            if (reach.any.within({first, first + STEP}).is_empty()) continue;

            const Meeting<Tiles, true> meeting{shared.rows, first};
            typename Tiles::Scores scores = {}, gradients = {};
            Tiles::compare(scores, shared.kept[0], shared.others[0]);
            Tiles::compare(gradients, shared.kept[1], shared.others[1]);
            go_back(scores, gradients, given, meeting, draws, reach.all.covers({first, first + STEP}));
            if (Given::IS_MASKED && of_scores)
                for_each<Tiles::SCORES>([&](int half, int at) {
                    const index_t place = meeting.row(half, at).position * given.keys + meeting.key(half, at);
                    if (gradients[half][at] != 0) of_scores[place] = gradients[half][at];
                });
            Tiles::mix(sums, gradients, shared.others[0], shared.spare);
        }

        for_each<1>([&](int half, int) {
            if (first_row + Tiles::line(half) >= given.rows()) return;
            const index_t token = given.merged_position(given.query_at(of_key, first_row + Tiles::line(half)));
            Tiles::put_line(of_query + token * given.width, given.width, sums[half], given.scale);
        });
    }
}

template <class Tiles, class Given, class T, class Stored>
ALWAYS_INLINE void key_gradients(const Given& given, const Strided<T>& cotangent, const std::uint8_t* doubts,
                                 const Terms* terms, const Reach* reaches, Stored* of_key, Stored* of_value) {
    using Kept = Share<Tiles, Tiles::KEPT>;
    using Other = Share<Tiles, Tiles::STEP>;
    constexpr int KEPT = Tiles::KEPT, STEP = Tiles::STEP;
    auto& shared = *dynamic_shared<Shared<Tiles, 2>>();
    const index_t tiles = ceil_div(given.keys, KEPT), row_tiles = ceil_div(given.rows(), KEPT);
    for (const index_t task : block_stride(given.batch * given.key_heads * tiles)) {
        const index_t problem = task / tiles, first_key = task % tiles * KEPT;
        if (is_settled(doubts, problem)) continue;
        const Place own = given.key_at(problem, first_key + Kept::token());
        Kept key = given.key.template read<Kept>(own, given.width, own.token < given.keys);
        Kept value = given.value.template read<Kept>(own, given.value_width, own.token < given.keys);
        key.clean(), value.clean();
        __syncthreads();
        key.put(shared.kept[0]), value.put(shared.kept[1]);

        typename Tiles::Features key_sums = {}, value_sums = {};
        Draws draws(given);
        for (index_t first = 0; first < given.rows(); first += STEP) {
            const Reach reach = reaches[problem * row_tiles + first / KEPT];
            if (reach.any.within({first_key, first_key + KEPT}).is_empty()) continue;
            const bool exists = first + Other::token() < given.rows();
            const Place place = given.query_at(own, first + Other::token());
            Other query = given.query.template read<Other>(place, given.width, exists);
            Other g = cotangent.template read<Other>(place, given.value_width, exists);
            Row row = given.row_at(place, exists);
            row.terms = terms[row.position];
            if (row.terms.inverse_sum == 0) row.keys = {};
            query.clean(), g.clean();
            __syncthreads();
            query.put(shared.others[0]), g.put(shared.others[1]);
            if (Other::leads()) shared.rows[Other::token()] = row;
            __syncthreads();
            const Span of_warp{first_key + Tiles::first_line(), first_key + Tiles::first_line() + 16};
            if (reach.any.within(of_warp).is_empty()) continue;

            typename Tiles::Scores scores = {}, gradients = {};
            Tiles::compare(scores, shared.kept[0], shared.others[0]);
            Tiles::compare(gradients, shared.kept[1], shared.others[1]);
            const Meeting<Tiles, false> meeting{shared.rows, first_key};
            go_back(scores, gradients, given, meeting, draws, reach.all.covers(of_warp));
            Tiles::mix(value_sums, scores, shared.others[1], shared.spare);
            Tiles::mix(key_sums, gradients, shared.others[0], shared.spare);
        }

        for_each<1>([&](int half, int) {
            const index_t place = first_key + Tiles::line(half);
            if (place >= given.keys) return;
            const index_t token = (own.sample * given.keys + place) * given.key_heads + own.head;
            Tiles::put_line(of_key + token * given.width, given.width, key_sums[half], given.scale);
            Tiles::put_line(of_value + token * given.value_width, given.value_width, value_sums[half], 1);
        });
    }
}

}  // namespace attention
