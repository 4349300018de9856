// What Winograd's kernels share: images cut into tiles, and the matmul for one of a tile's points.

// Becomes NaN once it has seen a value that is not finite.
struct FiniteCheck {
    Pack zeros = {};

    ALWAYS_INLINE void see(Pack value) { zeros = multiply_add(value, Pack{}, zeros); }
    bool passes() const {
        bool all = true;
        for (int lane = 0; lane < LANES<float>; ++lane) all &= zeros[lane] == 0;
        return all;
    }
};

ALWAYS_INLINE Pack magnitude(Pack value) { return Math<float>::abs(value); }
constexpr auto larger = [](auto a, auto b) INLINE_LAMBDA { return a > b ? a : b; };

// Stands for a pixel of the padding. Nothing writes it.
inline float zero_pixel[MOST_WINOGRAD_CHANNELS] = {};

inline index_t in_whole_panels(index_t columns) { return ceil_div(columns, PANEL<float>) * PANEL<float>; }

// Of a pixel. Rows and columns count from the start of the padding.
struct Place {
    index_t sample, row, column;
};

// One side of the convolution, cut into tiles that lie 4 apart and start `pad` before the image.
struct TiledImage {
    float* data;
    index_t height, width, channels, row_pad, column_pad, down, across;

    static TiledImage input(const Winograd& spec, char* data) {
        const TiledImage out = output(spec, data);
        return {out.data, spec.height, spec.width, spec.channels, spec.row_pad, spec.column_pad, out.down, out.across};
    }
    static TiledImage output(const Winograd& spec, char* data) {
        const index_t height = spec.height + 2 * spec.row_pad - 2, width = spec.width + 2 * spec.column_pad - 2;
        return {
            reinterpret_cast<float*>(data), height, width, spec.filters, 0, 0, ceil_div(height, 4), ceil_div(width, 4)};
    }

    Place place_of(index_t tile) const { return {tile / (down * across), tile / across % down * 4, tile % across * 4}; }

    // A pixel's address, or `outside`.
    float* pixel(index_t sample, index_t row, index_t column, float* outside) const {
        row -= row_pad, column -= column_pad;
        const bool is_inside = row >= 0 && row < height && column >= 0 && column < width;
        return is_inside ? data + ((sample * height + row) * width + column) * channels : outside;
    }

    // The addresses of a channel in a tile's pixels, with `outside` for those beyond the image.
    template <int SIDE>
    ALWAYS_INLINE void find(index_t tile, index_t channel, float** pixels, float* outside) const {
        const index_t top = tile / across % down * 4 - row_pad, left = tile % across * 4 - column_pad;
        float* image = data + tile / (down * across) * height * width * channels + channel;
        for (index_t row = top; row < top + SIDE; ++row)
            for (index_t column = left; column < left + SIDE; ++column) {
                const bool is_inside = row >= 0 && row < height && column >= 0 && column < width;
                *pixels++ = is_inside ? image + (row * width + column) * channels : outside;
            }
    }
};

// Transforms `count` channels of a tile's pixels into 36 planes. A panel's worth of them lies together, and the next
// one `panel_step` further on. WITH_PEAKS adds a 37th plane, of each channel's largest magnitude in the tile.
template <class Rule, bool WITH_PEAKS = false>
void transform_tile(float* const* pixels, index_t count, float* to, index_t panel_step, index_t plane) {
    for_each_vector<float>(count, [&](index_t start, index_t lanes) INLINE_LAMBDA {
        float* place = to + start / PANEL<float> * panel_step + start % PANEL<float>;
        Pack peak = {};
        const auto read = [&](int i) INLINE_LAMBDA {
            const Pack value = load(pixels[i] + start, lanes);
            if constexpr (WITH_PEAKS) peak = larger(peak, magnitude(value));
            return value;
        };
        transform<Rule>(read, [&](int i, Pack value) INLINE_LAMBDA { store(place + i * plane, value); });
        if constexpr (WITH_PEAKS) store(place + POINTS * plane, peak);
    });
}

// Fetches what will be needed next, a few cache lines at a time, while the matmuls keep the processor busy.
class Prefetcher {
public:
    void add(const float* from, index_t count) {
        if (end_ == std::end(spans_)) return;
        *end_++ = {from, from + count};
        lines_ += ceil_div(count, LINE_FLOATS);
    }

    // The last 4x4 of each tile's `side` by `side` pixels, and any others that no earlier tile has.
    void add_tiles(const TiledImage& image, index_t first, index_t last, index_t side) {
        for (index_t tile = first; tile < last; ++tile) {
            const Place place = image.place_of(tile);
            const index_t left = std::max(place.column + (place.column ? side - 4 : 0), image.column_pad);
            const index_t width = std::min(place.column + side, image.column_pad + image.width) - left;
            for (index_t row = place.row ? side - 4 : 0; row < side && width > 0; ++row)
                if (const float* from = image.pixel(place.sample, place.row + row, left, nullptr))
                    add(from, width * image.channels);
        }
    }

    void spread_over(index_t steps) { floats_per_step_ = std::min(lines_ / steps + 2, MOST_LINES) * LINE_FLOATS; }

    ALWAYS_INLINE void step() {
        if (next_ == end_) return;
        const index_t count = std::min<index_t>(floats_per_step_, next_->to - next_->from);
        for (index_t at = 0; at < count; at += LINE_FLOATS) __builtin_prefetch(next_->from + at, 0, 2);
        next_->from += count;
        next_ += next_->from == next_->to;
    }

private:
    static constexpr index_t MOST_LINES = 18;  // more would wait for each other
    struct Span {
        const float *from, *to;
    } spans_[512], *next_ = spans_, *end_ = spans_;
    index_t lines_ = 0, floats_per_step_ = 0;
};

// c[row] += the sum over k of a[row * row_step + k * k_step] * panel[k], for one panel.
ALWAYS_INLINE void multiply_panel(const float* a, index_t row_step, index_t k_step, const float* panel, float* c,
                                  index_t c_step, index_t rows, index_t depth, index_t columns, bool accumulates,
                                  Prefetcher& prefetcher) {
    const Run run{0, 0, depth};
    MatmulTile<float> tile;  // clearing it first would take as long as a short matmul
    tile.runs = &run, tile.runs_end = &run + 1, tile.a_step = k_step, tile.accumulate = accumulates;
    for (index_t first = 0; first < rows; first += TILE_ROWS) {
        UNROLLED
        for (int row = 0; row < TILE_ROWS; ++row)
            tile.a[row] = a + (first + row) * row_step, tile.c[row] = c + (first + row) * c_step;
        prefetcher.step();
        const index_t width = std::min<index_t>(PANEL<float>, ceil_div(columns, LANES<float>) * LANES<float>);
        multiply_tile<float>(tile, std::min<index_t>(TILE_ROWS, rows - first), panel, nullptr, 0, width);
    }
}
