// Attention forwards, a block of keys at a time, with the running softmax of Milakov and Gimelshein (2018).
//
// Rows lie in the lanes of a panel, so scores are (keys, rows). Keys and values then need no transposing, the softmax
// no sums across lanes, and a panel can start and stop at any key.

namespace attention {

struct Panel {
    Span rows;  // within the group
    Span seen_by_any, seen_by_all;
    Span keys;  // that it takes of the current block
    bool is_masked;
};

// What both directions do with a group of rows.
template <class T>
class Panels {
protected:
    static constexpr index_t WIDTH = PANEL<T>;

    const Operands<T>& operands;
    const Attention& spec = operands.spec;
    const index_t most_rows;
    Arena arena;
    Row* const rows = arena.take<Row>(most_rows);
    Panel* const panels = arena.take<Panel>(most_rows / WIDTH);
    index_t row_count = 0, panel_count = 0;
    const Tokens<T> keys{arena, KEY_BLOCK, spec.width}, values{arena, KEY_BLOCK, spec.value_width};
    Span block;  // the keys that those hold
    bool is_bad_key[KEY_BLOCK], has_bad_keys = false;
    T* const query_panels = arena.take<T>(most_rows * keys.padded_width);
    T* const tile_by_rows = arena.take<T>(WIDTH * KEY_BLOCK);
    T* const tile = arena.take<T>(KEY_BLOCK * WIDTH);
    const Draws<T> draws{operands, arena};

    Panels(const Operands<T>& operands, index_t most_rows) : operands(operands), most_rows(most_rows) {}

    static index_t lanes_of(const Panel& panel) { return rounded_up(panel.rows.size(), LANES<T>); }

    void list_rows(const RowGroup& group, index_t key_head) {
        operands.list_rows(rows, group.sample, key_head, group.rows);
        row_count = group.rows.size();
        panel_count = ceil_div(row_count, WIDTH);
    }

    Panel& begin_panel(index_t index) {
        Panel& panel = panels[index] = {{index * WIDTH, std::min(row_count, (index + 1) * WIDTH)}, {}, {0, spec.keys}};
        for (index_t row = panel.rows.first; row < panel.rows.end; ++row) {
            panel.seen_by_any = panel.seen_by_any.hull(rows[row].keys);
            panel.seen_by_all = panel.seen_by_all.within(rows[row].keys);
        }
        return panel;
    }

    // From the panel's rows, `pitch` apart, to (width, lanes). The lanes that it has no rows for get zeros.
    static void to_lanes(T* to, const Panel& panel, T* from, index_t pitch, index_t width) {
        width = rounded_up(width, LANES<T>);
        for (index_t row = panel.rows.size(); row < lanes_of(panel); ++row)
            std::fill_n(from + row * pitch, width, T(0));
        transpose_block(from, pitch, to, WIDTH, lanes_of(panel), width);
    }

    static void to_rows(const Tokens<T>& to, const Panel& panel, const T* from) {
        transpose_block(from, WIDTH, to.data, to.pitch, to.padded_width, lanes_of(panel));
    }

    // Calls body() for each block of keys of which a panel sees any, when `keys` and `values` hold it.
    template <class Body>
    void for_each_block(Span all, Body body) {
        static_assert(KEY_BLOCK % (2 * TILE_ROWS) == 0);
        if (all.is_empty()) return;
        const index_t size = rounded_up(ceil_div(all.size(), ceil_div(all.size(), KEY_BLOCK)), 2 * TILE_ROWS);
        for (index_t first = all.first; first < all.end; first += size) {
            block = {};
            for (Panel* panel = panels; panel < panels + panel_count; ++panel) {
                panel->keys = panel->seen_by_any.within({first, first + size});
                panel->is_masked = operands.trim(panel->keys, rows + panel->rows.first, panel->rows.size());
                block = block.hull(panel->keys);
            }
            if (block.is_empty()) continue;
            std::fill_n(is_bad_key, KEY_BLOCK, false);
            has_bad_keys = operands.read(keys, KEY, rows[0], block, is_bad_key);
            has_bad_keys |= operands.read(values, VALUE, rows[0], block, is_bad_key);
            body();
        }
    }

    // The products of the panel's keys or values with its `lanes`.
    void multiply_tokens(T* to, index_t pitch, const Panel& panel, const Tokens<T>& tokens, const T* lanes) const {
        const T* first = tokens[panel.keys.first - block.first];
        const Product<T> product{first, tokens.pitch, 1, lanes, WIDTH, tokens.width, to, pitch};
        product.compute(panel.keys.size(), panel.rows.size());
    }

    // Adds the panel's keys or values, times the weights, to `keep` times the (width, lanes) at `to`.
    void mix_tokens(T* to, const T* keep, const Panel& panel, const Tokens<T>& tokens, const T* weights,
                    index_t pitch) const {
        const T* first = tokens[panel.keys.first - block.first];
        const Product<T> product{first, 1, tokens.pitch, weights, pitch, panel.keys.size(), to, WIDTH, keep};
        product.compute(tokens.width, panel.rows.size());
    }

    // Calls body(key, lane) for each vector of the panel's scores.
    template <class Body>
    static ALWAYS_INLINE void for_each_score(const Panel& panel, Body body) {
        const index_t lanes = lanes_of(panel), count = panel.keys.size();
        for (index_t lane = 0; lane < lanes; lane += LANES<T>)
            for (index_t key = 0; key < count; ++key) body(key, lane);
    }

    // Fills `tile` from read(to, row), which gives a row's number for each of the panel's keys.
    template <class Read>
    const T* read_tile(const Panel& panel, Read read) const {
        for (index_t at = 0; at < panel.rows.size(); ++at) read(tile_by_rows + at * KEY_BLOCK, panel.rows.first + at);
        to_lanes(tile, panel, tile_by_rows, KEY_BLOCK, panel.keys.size());
        return tile;
    }

    const T* dropout_factors(const Panel& panel) const {
        return read_tile(panel, [&](T* to, index_t row) { draws.read(to, rows[row], row, panel.keys); });
    }

    // Minus infinity where a key is hidden, and else NaN where it is bad.
    void compute_scores(T* scores, index_t pitch, const Panel& panel) const {
        multiply_tokens(scores, pitch, panel, keys, query_panels + panel.rows.first * keys.padded_width);
        for (index_t key = 0; has_bad_keys && key < panel.keys.size(); ++key)
            if (is_bad_key[panel.keys.first - block.first + key])
                std::fill_n(scores + key * pitch, WIDTH, operands.NOT_A_NUMBER);
        if (panel.is_masked || spec.has_bias) {
            const T* terms = read_tile(
                panel, [&](T* to, index_t row) { operands.read_terms(to, rows[row], panel.keys, panel.is_masked); });
            for_each_score(panel, [=](index_t key, index_t lane) INLINE_LAMBDA {
                T* const place = scores + key * pitch + lane;
                store(place, Operands<T>::with_terms(load(place), load(terms + key * WIDTH + lane)));
            });
        }
        if (!panel.seen_by_all.covers(panel.keys)) hide_out_of_range(scores, pitch, panel);
    }

private:
    void hide_out_of_range(T* scores, index_t pitch, const Panel& panel) const {
        T firsts[WIDTH] = {}, ends[WIDTH] = {};
        for (index_t at = 0; at < panel.rows.size(); ++at) {
            const Span own = rows[panel.rows.first + at].keys.within(panel.keys);
            firsts[at] = T(own.first - panel.keys.first);
            ends[at] = T(own.end - panel.keys.first);
        }
        const index_t count = panel.keys.size();
        for (index_t lane = 0; lane < lanes_of(panel); lane += LANES<T>) {
            const Vec<T> first = load(firsts + lane), end = load(ends + lane);
            Vec<T> keys{};
            for (index_t key = 0; key < count; ++key, keys += 1) {
                T* const place = scores + key * pitch + lane;
                store(place, (keys >= first) & (keys < end) ? load(place) : splat(-INFINITE<T>));
            }
        }
    }
};

template <class T>
class Forward : Panels<T> {
    using Base = Panels<T>;
    using Base::WIDTH, Base::operands, Base::spec, Base::most_rows, Base::arena, Base::rows, Base::panels;
    using Base::panel_count, Base::keys, Base::values;

public:
    Forward(const Operands<T>& given, index_t capacity) : Base(given, capacity) {}

    void run(const RowGroup& group, index_t key_head) {
        this->list_rows(group, key_head);
        for (index_t index = 0; index < panel_count; ++index) begin(this->begin_panel(index));
        this->for_each_block(group.keys, [&] {
            for (index_t index = 0; index < panel_count; ++index)
                if (!panels[index].keys.is_empty()) attend(panels[index]);
        });
        for (index_t index = 0; index < panel_count; ++index) finish(panels[index]);
    }

private:
    const Tokens<T> queries{arena, WIDTH, spec.width}, results{arena, WIDTH, spec.value_width};
    T* const mixed = arena.template take<T>(most_rows * values.padded_width);
    T* const scores = arena.template take<T>(KEY_BLOCK * WIDTH);
    T peaks[MOST_ROWS], sums[MOST_ROWS];
    bool is_bad_query[MOST_ROWS], has_mixed[MOST_ROWS / WIDTH];

    void begin(const Panel& panel) {
        const index_t first = panel.rows.first;
        std::fill_n(peaks + first, WIDTH, operands.LOWEST);
        std::fill_n(sums + first, WIDTH, T(0));
        std::fill_n(is_bad_query + first, WIDTH, false);
        has_mixed[first / WIDTH] = false;
        if (panel.seen_by_any.is_empty()) return;
        const auto address = [&](index_t at) INLINE_LAMBDA { return operands.query(rows[first + at]); };
        queries.read({0, panel.rows.size()}, address, spec.query.last, T(spec.scale), is_bad_query + first);
        this->to_lanes(this->query_panels + first * keys.padded_width, panel, queries.data, queries.pitch, spec.width);
    }

    // It passes over a NaN, which reaches the result by way of the sum.
    static ALWAYS_INLINE Vec<T> highest(Vec<T> earlier, const T* column, index_t count) {
        Vec<T> even = earlier, odd = Math<T>::at_least(earlier, load(column + (count - 1) * WIDTH));
        for (index_t key = 0; key + 1 < count; key += 2) {
            even = Math<T>::at_least(even, load(column + key * WIDTH));
            odd = Math<T>::at_least(odd, load(column + (key + 1) * WIDTH));
        }
        return Math<T>::at_least(even, odd);
    }

    void attend(const Panel& panel) {
        const index_t first = panel.rows.first, count = panel.keys.size();
        this->compute_scores(scores, WIDTH, panel);
        T shrinkage[WIDTH];
        for (index_t lane = 0; lane < this->lanes_of(panel); lane += LANES<T>) {
            T* const column = scores + lane;
            const Vec<T> earlier = load(peaks + first + lane);
            const Vec<T> peak = highest(earlier, column, count);
            Vec<T> sum{};
            for_each_weight(column, WIDTH, count, peak, [&](index_t key, Vec<T> weight) INLINE_LAMBDA {
                store(column + key * WIDTH, weight);
                sum += weight;
            });
            const Vec<T> factor = decayed<T>(earlier - peak);
            store(shrinkage + lane, factor);
            store(peaks + first + lane, peak);
            store(sums + first + lane, multiply_add(load(sums + first + lane), factor, sum));
        }
        if (spec.rate > 0) {
            const T* factors = this->dropout_factors(panel);
            this->for_each_score(panel, [factors, weights = scores](index_t key, index_t lane) INLINE_LAMBDA {
                const index_t at = key * WIDTH + lane;
                store(weights + at, load(weights + at) * load(factors + at));
            });
        }
        const T* keep = std::exchange(has_mixed[first / WIDTH], true) ? shrinkage : nullptr;
        this->mix_tokens(mixed + first * values.padded_width, keep, panel, values, scores, WIDTH);
    }

    void finish(const Panel& panel) {
        const index_t first = panel.rows.first;
        if (has_mixed[first / WIDTH]) this->to_rows(results, panel, mixed + first * values.padded_width);
        for (index_t row = first; row < panel.rows.end; ++row)
            operands.finish(rows[row], results[row - first], peaks[row], sums[row], is_bad_query[row]);
    }
};

// The most rows of a group: as many as stay in the second-level cache if each has this many numbers, but few enough
// that a sample gives this many groups.
template <class T>
index_t group_capacity(const Operands<T>& operands, index_t numbers, index_t groups) {
    constexpr index_t BYTES = 192 << 10, FEWEST_SHARED_OUT = 64;
    const index_t fitting = std::clamp<index_t>(BYTES / sizeof(T) / numbers / PANEL<T> * PANEL<T>, PANEL<T>, MOST_ROWS);
    return std::min(fitting, rounded_up(ceil_div(operands.spec.queries * operands.group, groups), FEWEST_SHARED_OUT));
}

template <class T>
void run_forward(const Operands<T>& operands) {
    const Attention& spec = operands.spec;
    const index_t wanted = ceil_div(ATTENTION_TASKS, spec.batch * spec.key_heads);
    const index_t most_rows = group_capacity(operands, spec.width + spec.value_width, wanted);
    const std::vector<RowGroup> groups = operands.row_groups(most_rows);
    const index_t count = groups.size() * spec.key_heads;
    parallel_ranges(count, operands.work(groups) / count, [&](index_t begin, index_t end) {
        Forward<T> forward(operands, most_rows);
        // From the last group, which has the most keys in causal attention, so that the threads finish together.
        for (index_t item = begin; item < end; ++item)
            forward.run(groups[groups.size() - 1 - item / spec.key_heads], item % spec.key_heads);
    });
}

}  // namespace attention
