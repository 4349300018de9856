// Attention backwards, which computes the weights again from the statistics (Dao et al., "FlashAttention", 2022).
//
// The samples, the key heads and the groups of rows are each dealt out to a number of parts, and a task is one part of
// each. Where two tasks would add to one gradient, each has a copy of its own, and the caller adds those up.

namespace attention {

template <class T>
class Backward : Panels<T> {
    using Base = Panels<T>;
    using Base::WIDTH, Base::operands, Base::spec, Base::most_rows, Base::arena, Base::rows, Base::panels;
    using Base::panel_count, Base::keys, Base::values, Base::block;

public:
    Backward(const Operands<T>& given, index_t capacity) : Base(given, capacity) {}

    // Starts on a key head of a sample. `part` numbers the task's samples, heads and rows.
    void begin(const Row& part, index_t sample, index_t key_head) {
        const auto cleared = [&](Position position, index_t width) {
            const index_t token = (part.query * spec.batch + sample) * spec.keys;
            T* const first = operands.template operand<T>(position) + (token * spec.key_heads + key_head) * width;
            for (index_t key = 0; key < spec.keys; ++key)
                std::fill_n(first + key * spec.key_heads * width, width, T(0));
            return first;
        };
        key_gradient = cleared(KEY_GRADIENT, spec.width);
        value_gradient = cleared(VALUE_GRADIENT, spec.value_width);
        if (spec.needs_bias)
            bias_gradient = operands.template operand<T>(BIAS_GRADIENT) + part.offset(spec.bias_parts);
    }

    void run(const RowGroup& group, index_t key_head) {
        this->list_rows(group, key_head);
        read_rows();
        this->for_each_block(group.keys, [&] {
            for (const Tokens<T>* sums : {&key_sums, &value_sums})
                std::fill_n(sums->data, block.size() * sums->pitch, T(0));
            for (index_t index = 0; index < panel_count;) index += go_back_from(index);
            add_sums(key_gradient, key_sums);
            add_sums(value_gradient, value_sums);
        });
        for (index_t index = 0; index < panel_count; ++index) finish(panels[index]);
    }

private:
    // Panels that take the same keys stand side by side, up to this many rows, which makes for longer sums over them.
    static constexpr index_t JOINT_ROWS = 64, PITCH = JOINT_ROWS + 16;

    const Tokens<T> queries{arena, most_rows, spec.width}, cotangents{arena, most_rows, spec.value_width};
    const Tokens<T> key_sums{arena, KEY_BLOCK, spec.width}, value_sums{arena, KEY_BLOCK, spec.value_width};
    T* const cotangent_panels = arena.template take<T>(most_rows * values.padded_width);
    T* const query_sums = arena.template take<T>(most_rows * keys.padded_width);
    T* const weights = arena.template take<T>(KEY_BLOCK * PITCH);
    T* const score_gradients = arena.template take<T>(KEY_BLOCK * PITCH);
    T peaks[MOST_ROWS], centres[MOST_ROWS];  // a centre is the weighted mean of the gradients of a row's weights
    bool has_sums[MOST_ROWS / WIDTH];
    T *key_gradient = nullptr, *value_gradient = nullptr, *bias_gradient = nullptr;

    void read_rows() {
        const Span all{0, this->row_count};
        const auto query = [&](index_t at) INLINE_LAMBDA { return operands.query(rows[at]); };
        const auto cotangent = [&](index_t at) INLINE_LAMBDA {
            return operands.template operand<T>(COTANGENT) + rows[at].offset(spec.cotangent);
        };
        bool is_bad_query[MOST_ROWS], is_bad_cotangent[MOST_ROWS] = {};
        queries.read(all, query, spec.query.last, T(spec.scale), is_bad_query);  // the statistics know these already
        cotangents.read(all, cotangent, spec.cotangent.last, 1, is_bad_cotangent);
        std::fill_n(peaks, panel_count * WIDTH, T(0));
        std::fill_n(centres, panel_count * WIDTH, T(0));
        for (index_t row = 0; row < all.end; ++row) prepare(row, is_bad_cotangent[row]);
        for (index_t index = 0; index < panel_count; ++index) {
            const Panel& panel = this->begin_panel(index);
            const index_t first = panel.rows.first;
            has_sums[index] = false;
            if (panel.seen_by_any.is_empty()) continue;
            this->to_lanes(this->query_panels + first * keys.padded_width, panel, queries[first], queries.pitch,
                           spec.width);
            this->to_lanes(cotangent_panels + first * values.padded_width, panel, cotangents[first], cotangents.pitch,
                           spec.value_width);
        }
    }

    // Divides the row's cotangent by its sum, which spares the weights that.
    void prepare(index_t row, bool is_bad) {
        const auto* statistics = operands.template operand<Statistics<T>>(STATISTICS);
        const auto [peak, inverse_sum] = statistics[operands.position(rows[row])];
        T* const cotangent = cotangents[row];
        if (inverse_sum > 0 && !is_bad) {
            const T* out = operands.template operand<T>(OUT) + rows[row].offset(spec.out);
            Vec<T> sum{};
            for_each_vector<T>(spec.value_width, [&, factor = inverse_sum](index_t at, index_t lanes) INLINE_LAMBDA {
                const Vec<T> scaled = load(cotangent + at) * factor;
                store(cotangent + at, scaled);
                sum = multiply_add(scaled, load(out + at, lanes), sum);
            });
            peaks[row] = peak;
            centres[row] = sum_of_lanes<T>(sum);
            return;
        }
        // A row that is NaN passes that on to all it sees, unless no loss reads it.
        const bool is_read = is_bad || std::count(cotangent, cotangent + spec.value_width, T(0)) < spec.value_width;
        if (inverse_sum != 0 && is_read) peaks[row] = operands.NOT_A_NUMBER;
        else rows[row].keys = {};
    }

    // Returns how many panels it has done.
    index_t go_back_from(index_t index) {
        const Panel& first = panels[index];
        if (first.keys.is_empty()) return 1;
        index_t count = 0;
        while (count * WIDTH < JOINT_ROWS && index + count < panel_count && panels[index + count].keys == first.keys) {
            go_back(panels[index + count], weights + count * WIDTH, score_gradients + count * WIDTH);
            ++count;
        }
        const auto add_rows = [&](const Tokens<T>& sums, const T* factors, const Tokens<T>& tokens) {
            const index_t depth = panels[index + count - 1].rows.end - first.rows.first;
            T* const to = sums[first.keys.first - block.first];
            const Product<T> product{factors, PITCH, 1, tokens[first.rows.first], tokens.pitch, depth, to, sums.pitch,
                                     ONES<T>.data()};
            product.compute(first.keys.size(), tokens.width);
        };
        add_rows(value_sums, weights, cotangents);
        add_rows(key_sums, score_gradients, queries);
        return count;
    }

    void go_back(const Panel& panel, T* scores, T* gradients) {
        const index_t first = panel.rows.first, count = panel.keys.size();
        this->compute_scores(scores, PITCH, panel);
        this->multiply_tokens(gradients, PITCH, panel, values, cotangent_panels + first * values.padded_width);
        const T* factors = spec.rate > 0 ? this->dropout_factors(panel) : nullptr;
        for (index_t lane = 0; lane < this->lanes_of(panel); lane += LANES<T>) {
            const Vec<T> peak = load(peaks + first + lane), centre = load(centres + first + lane);
            for_each_weight(scores + lane, PITCH, count, peak, [=](index_t key, Vec<T> weight) INLINE_LAMBDA {
                const index_t at = key * PITCH + lane;
                Vec<T> kept = weight, gradient = load(gradients + at);
                if (factors) {
                    kept *= load(factors + key * WIDTH + lane);
                    gradient *= load(factors + key * WIDTH + lane);
                }
                const auto is_visible = load(scores + at) != -INFINITE<T>;
                store(scores + at, is_visible ? kept : Vec<T>{});
                store(gradients + at, is_visible ? weight * (gradient - centre) : Vec<T>{});
            });
        }
        if (spec.needs_bias) add_to_bias_gradient(panel, gradients);
        const T* keep = std::exchange(has_sums[first / WIDTH], true) ? ONES<T>.data() : nullptr;
        this->mix_tokens(query_sums + first * keys.padded_width, keep, panel, keys, gradients, PITCH);
    }

    void add_to_bias_gradient(const Panel& panel, const T* gradients) const {
        const index_t count = panel.keys.size(), step = spec.bias_gradient.last;
        T *const by_rows = this->tile_by_rows, *const first = bias_gradient + panel.keys.first * step;
        transpose_block(gradients, PITCH, by_rows, KEY_BLOCK, rounded_up(count, LANES<T>), this->lanes_of(panel));
        for (index_t at = 0; at < panel.rows.size(); ++at) {
            T* const to = first + rows[panel.rows.first + at].offset(spec.bias_gradient);
            const T* const from = by_rows + at * KEY_BLOCK;
            for (index_t key = 0; key < count; ++key) to[key * step] += from[key];
        }
    }

    void add_sums(T* gradient, const Tokens<T>& sums) const {
        for (index_t key = block.first; key < block.end; ++key) {
            T* const to = gradient + key * spec.key_heads * sums.width;
            const T* const from = sums[key - block.first];
            for_each_vector<T>(sums.width, [=](index_t at, index_t lanes) INLINE_LAMBDA {
                store(to + at, load(to + at, lanes) + load(from + at), lanes);
            });
        }
    }

    void finish(const Panel& panel) const {
        const index_t first = panel.rows.first;
        if (has_sums[first / WIDTH]) this->to_rows(queries, panel, query_sums + first * keys.padded_width);
        for (index_t at = 0; at < panel.rows.size(); ++at) {
            const Row& row = rows[first + at];
            const index_t token = (row.sample * spec.queries + row.query) * spec.heads + row.head;
            T* const to = operands.template operand<T>(QUERY_GRADIENT) + token * spec.width;
            if (has_sums[first / WIDTH]) store_scaled(to, queries[at], spec.width, T(spec.scale));
            else std::fill_n(to, spec.width, T(0));
        }
    }
};

template <class T>
void run_backward(const Operands<T>& operands) {
    const Attention& spec = operands.spec;
    const index_t most_rows = group_capacity(operands, 3 * spec.width + 2 * spec.value_width, spec.row_parts);
    const std::vector<RowGroup> groups = operands.row_groups(most_rows);
    std::vector<index_t> ends(spec.batch + 1);  // of each sample's groups, after a zero
    for (index_t at = 0; at < index_t(groups.size()); ++at) ends[groups[at].sample + 1] = at + 1;

    const index_t tasks = spec.sample_parts * spec.head_parts * spec.row_parts;
    parallel_ranges(tasks, 3 * operands.work(groups) / tasks, [&](index_t begin, index_t end) {
        Backward<T> backward(operands, most_rows);
        for (index_t task = begin; task < end; ++task) {
            const index_t outer = task / spec.row_parts;
            const Row part{outer / spec.head_parts, outer % spec.head_parts, task % spec.row_parts};
            for (index_t sample = part.sample; sample < spec.batch; sample += spec.sample_parts)
                for (index_t key_head = part.head; key_head < spec.key_heads; key_head += spec.head_parts) {
                    backward.begin(part, sample, key_head);
                    for (index_t at = ends[sample] + part.query; at < ends[sample + 1]; at += spec.row_parts)
                        backward.run(groups[at], key_head);
                }
        }
    });
}

}  // namespace attention
