// Sums of a table's rows over ragged bags, and their transposes. Bag b holds entries bounds[b] to bounds[b + 1] - 1,
// and ids and bounds have been checked. Every sum starts from zero and takes its terms in entry order, without a fused
// multiply-add, so its bits depend on neither the threads nor the way that computes it.

template <class Body>
void with_float(int dtype, Body body) {
    switch (dtype) {
        case FLOAT16: return body(Half());
        case BFLOAT16: return body(BFloat16());
        case FLOAT32: return body(float());
        default: return body(double());
    }
}

template <int COUNT, class S>
ALWAYS_INLINE auto load_computed(const S* from) {
    Computed<S> values[COUNT];
    typename VectorOf<Computed<S>, COUNT>::type vector;
    if constexpr (IS_16_BIT_FLOAT<S> && COUNT == LANES<float>) {
        vector = load_widened(from);
    } else if constexpr (IS_16_BIT_FLOAT<S>) {
        NOT_UNROLLED
        for (int lane = 0; lane < COUNT; ++lane) values[lane] = computed(from[lane]);
        std::memcpy(&vector, values, sizeof vector);
    } else {
        std::memcpy(&vector, from, sizeof vector);
    }
    return vector;
}

constexpr index_t ROWS_AHEAD = 12;

template <class S>
ALWAYS_INLINE void prefetch_row(const S* row, index_t width) {
    const char* start = reinterpret_cast<const char*>(row);
    const index_t bytes = std::min<index_t>(width * sizeof(S), 512);
    for (index_t byte = 0; byte < bytes; byte += 64) __builtin_prefetch(start + byte);
}

template <class Sum, class T, class S>
ALWAYS_INLINE void add_row(Sum* sums, T weight, const S* row, index_t width) {
    INDEPENDENT_ITERATIONS
    for (index_t i = 0; i < width; ++i) sums[i] += weight * computed(row[i]);
}

// The first three operands of each kernel here. Without bounds, each entry is a bag of its own.
template <class T>
struct Entries {
    const index_t *ids, *bounds;
    const T* weights;
    index_t count;

    Entries(const Bags& spec, char** data)
        : ids(reinterpret_cast<index_t*>(data[0])),
          bounds(spec.bounded ? reinterpret_cast<index_t*>(data[1]) : nullptr),
          weights(spec.weighted ? reinterpret_cast<T*>(data[2]) : nullptr),
          count(start(spec.bags)) {}

    ALWAYS_INLINE index_t start(index_t bag) const { return bounds ? bounds[bag] : bag; }
    ALWAYS_INLINE T weight(index_t entry) const { return weights ? weights[entry] : T(1); }
    ALWAYS_INLINE index_t later_id(index_t entry) const { return ids[std::min(entry + ROWS_AHEAD, count - 1)]; }
};

template <class T, class Body>
void for_each_bag(const Bags& spec, const Entries<T>& entries, Body body) {
    parallel_ranges(spec.bags, (entries.count / std::max<index_t>(spec.bags, 1) + 1) * (spec.width + 2),
                    [&](index_t begin, index_t end) {
        const Entries<T> own = entries;  // which no store can be taken to change
        for (index_t bag = begin; bag < end; ++bag) body(own, bag, own.start(bag), own.start(bag + 1));
    });
}

// Sums WIDTH columns at a time in registers, and leaves what remains to the narrower widths.
template <int WIDTH, class S, class T>
ALWAYS_INLINE void pool_bag(const Entries<T>& entries, index_t first, index_t last, const S* table, index_t stride,
                            T* out, index_t width) {
    constexpr int STEP = WIDTH < LANES<T> ? WIDTH : LANES<T>;
    for (; width >= WIDTH; width -= WIDTH, table += WIDTH, out += WIDTH) {
        typename VectorOf<T, STEP>::type sums[WIDTH / STEP] = {};
        for (index_t entry = first; entry < last; ++entry) {
            prefetch_row(table + entries.later_id(entry) * stride, WIDTH);
            const S* row = table + entries.ids[entry] * stride;
            const T weight = entries.weight(entry);
            UNROLLED
            for (int part = 0; part < WIDTH / STEP; ++part)
                sums[part] += weight * load_computed<STEP>(row + part * STEP);
        }
        UNROLLED
        for (int part = 0; part < WIDTH / STEP; ++part) {
            const auto sum = sums[part];
            std::memcpy(out + part * STEP, &sum, sizeof sum);
        }
    }
    if constexpr (WIDTH > 1) {
        if (width) pool_bag<WIDTH / 2>(entries, first, last, table, stride, out, width);
    }
}

template <class S, class T>
void pool_long_bag(const Entries<T> entries, index_t first, index_t last, const S* table, index_t stride, T* out,
                   index_t width) {
    std::vector<double> sums(width);
    for (index_t entry = first; entry < last; ++entry) {
        prefetch_row(table + entries.later_id(entry) * stride, width);
        add_row(sums.data(), entries.weight(entry), table + entries.ids[entry] * stride, width);
    }
    std::copy(sums.begin(), sums.end(), out);
}

// data: the entries, the table, the sums.
template <class S, class T = Computed<S>>
void pool_bags(const Bags& spec, char** data) {
    const S* table = reinterpret_cast<S*>(data[3]);
    T* out = reinterpret_cast<T*>(data[4]);
    const index_t stride = spec.stride, width = spec.width;
    for_each_bag(spec, Entries<T>(spec, data),
                 [=](const Entries<T>& entries, index_t bag, index_t first, index_t last) INLINE_LAMBDA {
                     if (last - first > MOST_NARROW_TERMS)
                         pool_long_bag(entries, first, last, table, stride, out + bag * width, width);
                     else
                         pool_bag<8 * LANES<T>>(entries, first, last, table, stride, out + bag * width, width);
                 });
}

// data: the entries, the table, a row for each bag, and for each entry the dot product of its two rows.
template <class S, class T = Computed<S>>
void dot_entries(const Bags& spec, char** data) {
    const S* table = reinterpret_cast<S*>(data[3]);
    T *cotangents = reinterpret_cast<T*>(data[4]), *out = reinterpret_cast<T*>(data[5]);
    const index_t stride = spec.stride, width = spec.width;
    for_each_bag(spec, Entries<T>(spec, data),
                 [=](const Entries<T>& entries, index_t bag, index_t first, index_t last) {
                     const T* cotangent = cotangents + bag * width;
                     for (index_t entry = first; entry < last; ++entry) {
                         prefetch_row(table + entries.later_id(entry) * stride, width);
                         const S* row = table + entries.ids[entry] * stride;
                         Vec<T> sums = {};
                         index_t column = 0;
                         for (; column + LANES<T> <= width; column += LANES<T>)
                             sums += load_computed<LANES<T>>(row + column) * load(cotangent + column);
                         T sum = 0;
                         for (int lane = 0; lane < LANES<T>; ++lane) sum += sums[lane];
                         for (; column < width; ++column) sum += computed(row[column]) * cotangent[column];
                         out[entry] = sum;
                     }
                 });
}

// data: the entries, a row for each entry, and for each bag and column the first entry with the largest value or with
// a NaN, or -1 if the bag is empty.
template <class S, class T = Computed<S>>
void find_winners(const Bags& spec, char** data) {
    constexpr index_t BLOCK = 256;
    const S* rows = reinterpret_cast<S*>(data[3]);
    index_t* out = reinterpret_cast<index_t*>(data[4]);
    const index_t stride = spec.stride, width = spec.width;
    for_each_bag(spec, Entries<T>(spec, data), [=](const Entries<T>&, index_t bag, index_t first, index_t last) {
        for (index_t start = 0; start < width; start += BLOCK) {
            const index_t count = std::min(BLOCK, width - start);
            index_t* winners = out + bag * width + start;
            T best[BLOCK];
            for (index_t i = 0; i < count; ++i) best[i] = -INFINITE<T>, winners[i] = first < last ? first : -1;
            for (index_t entry = first; entry < last; ++entry) {
                const S* row = rows + entry * stride + start;
                INDEPENDENT_ITERATIONS
                for (index_t i = 0; i < count; ++i) {
                    const T value = computed(row[i]), old = best[i];
                    const bool wins = !(value <= old) & (old == old);
                    const index_t holder = winners[i];
                    best[i] = wins ? value : old;
                    winners[i] = wins ? entry : holder;
                }
            }
        }
    });
}

template <class T>
struct Entry {
    index_t row, bag;
    T weight;
};
static_assert(sizeof(Entry<float>) <= BAG_ENTRY_BYTES && sizeof(Entry<double>) <= BAG_ENTRY_BYTES);

constexpr index_t MOST_BUCKETS = 1024;

// The least shift that takes every row into one of this many buckets.
inline int shift_for(index_t rows, index_t buckets) {
    int shift = 0;
    while ((rows - 1) >> shift >= buckets) ++shift;
    return shift;
}

// Groups the entries by row >> shift, keeping their order, and returns the bounds of those buckets.
template <class T>
std::vector<index_t> into_buckets(const Bags& spec, const Entries<T>& entries, int shift, Entry<T>* out) {
    const index_t buckets = ((spec.rows - 1) >> shift) + 1;
    const index_t tasks = std::clamp<index_t>(entries.count / TASK_ELEMENTS, 1, std::min(thread_count(), 32));
    std::vector<index_t> places(tasks * MOST_BUCKETS), bounds(buckets + 1);
    const auto first_bag = [&](index_t task) { return spec.bags * task / tasks; };
    parallel_for(tasks, [&](index_t task) {
        index_t* counts = places.data() + task * MOST_BUCKETS;
        const index_t *id = entries.ids + entries.start(first_bag(task));
        for (const index_t* end = entries.ids + entries.start(first_bag(task + 1)); id < end; ++id)
            ++counts[*id >> shift];
    });
    for (index_t bucket = 0, total = 0; bucket < buckets; bounds[++bucket] = total)
        for (index_t task = 0; task < tasks; ++task)
            total += std::exchange(places[task * MOST_BUCKETS + bucket], total);
    parallel_for(tasks, [&](index_t task) {
        const Entries<T> own = entries;
        index_t* next = places.data() + task * MOST_BUCKETS;
        for (index_t bag = first_bag(task), end = first_bag(task + 1); bag < end; ++bag)
            for (index_t entry = own.start(bag), last = own.start(bag + 1); entry < last; ++entry)
                out[next[own.ids[entry] >> shift]++] = {own.ids[entry], bag, own.weight(entry)};
    });
    return bounds;
}

// Sums in double for those of a bucket's rows that have many terms. The others' starts are negative.
struct LongRows {
    std::vector<index_t> starts;
    std::vector<double> sums;

    template <class T>
    LongRows(const Entry<T>* first, const Entry<T>* last, index_t first_row, index_t rows, index_t width) {
        if (sizeof(T) == sizeof(double) || last - first <= MOST_NARROW_TERMS) return;
        starts.resize(rows);
        for (const Entry<T>* entry = first; entry < last; ++entry) ++starts[entry->row - first_row];
        index_t size = 0;
        for (index_t& terms : starts) terms = terms > MOST_NARROW_TERMS ? std::exchange(size, size + width) : -1;
        sums.resize(size);
    }
};

// A bucket's rows are cleared and summed while they are in the cache, so the table passes through memory once.
// data: the entries, a row for each bag, the table, scratch for the entries.
template <class T>
void spread_bags(const Bags& spec, char** data) {
    constexpr index_t BUCKET_BYTES = 64 << 10;
    const Entries<T> entries(spec, data);
    const T* cotangents = reinterpret_cast<T*>(data[3]);
    T* table = reinterpret_cast<T*>(data[4]);
    Entry<T>* sorted = reinterpret_cast<Entry<T>*>(data[5]);
    const index_t width = spec.width, work = (spec.rows + entries.count) * width;
    const index_t wanted = std::max<index_t>(spec.rows * width * sizeof(T) / BUCKET_BYTES,
                                             std::min<index_t>(work / TASK_ELEMENTS, 8 * thread_count()));
    const int shift = shift_for(spec.rows, std::clamp<index_t>(wanted, 1, MOST_BUCKETS));
    const std::vector<index_t> bounds = into_buckets(spec, entries, shift, sorted);
    parallel_for(bounds.size() - 1, [&, width](index_t bucket) {
        const index_t first_row = bucket << shift, rows = std::min(index_t(1) << shift, spec.rows - first_row);
        std::memset(table + first_row * width, 0, rows * width * sizeof(T));
        const Entry<T>*first = sorted + bounds[bucket], *last = sorted + bounds[bucket + 1];
        const auto add_all = [&](auto add) INLINE_LAMBDA {
            for (const Entry<T>* entry = first; entry < last; ++entry) {
                prefetch_row(cotangents + entry[std::min<index_t>(ROWS_AHEAD, last - entry - 1)].bag * width, width);
                add(entry->row, entry->weight, cotangents + entry->bag * width);
            }
        };
        LongRows long_rows(first, last, first_row, rows, width);
        if (long_rows.sums.empty())
            return add_all([&](index_t row, T weight, const T* cotangent) INLINE_LAMBDA {
                add_row(table + row * width, weight, cotangent, width);
            });
        add_all([&](index_t row, T weight, const T* cotangent) INLINE_LAMBDA {
            const index_t start = long_rows.starts[row - first_row];
            if (start < 0) add_row(table + row * width, weight, cotangent, width);
            else add_row(long_rows.sums.data() + start, weight, cotangent, width);
        });
        for (index_t row = 0; row < rows; ++row)
            if (const index_t start = long_rows.starts[row]; start >= 0)
                std::copy_n(long_rows.sums.data() + start, width, table + (first_row + row) * width);
    });
}

// A stable sort by the lowest `bits` of the rows. The result lies in one of the two arrays, which it returns.
template <class T>
Entry<T>* sort_bucket(Entry<T>* from, Entry<T>* to, index_t count, int bits) {
    if (count <= 32) {
        for (index_t i = 1; i < count; ++i)
            for (index_t k = i; k && from[k].row < from[k - 1].row; --k) std::swap(from[k], from[k - 1]);
        return from;
    }
    for (int shift = 0; shift < bits; shift += 8, std::swap(from, to)) {
        index_t next[256] = {}, total = 0;
        for (index_t i = 0; i < count; ++i) ++next[from[i].row >> shift & 255];
        for (index_t& place : next) total += std::exchange(place, total);
        for (index_t i = 0; i < count; ++i) to[next[from[i].row >> shift & 255]++] = from[i];
    }
    return from;
}

// Makes a bag of each row that is used, whose ids are the bags that used it.
// data: the entries, the new entries, the rows used, their number, scratch for twice the entries.
template <class T>
void transpose_bags(const Bags& spec, char** data) {
    const Entries<T> entries(spec, data);
    index_t *ids = reinterpret_cast<index_t*>(data[3]), *starts = reinterpret_cast<index_t*>(data[4]);
    T* weights = reinterpret_cast<T*>(data[5]);
    index_t* used = reinterpret_cast<index_t*>(data[6]);
    Entry<T>* scratch = reinterpret_cast<Entry<T>*>(data[8]);
    const int shift = shift_for(spec.rows, std::clamp<index_t>(entries.count / 256, 1, MOST_BUCKETS));
    const std::vector<index_t> bounds = into_buckets(spec, entries, shift, scratch);
    const index_t buckets = bounds.size() - 1;
    std::vector<const Entry<T>*> sorted(buckets);
    std::vector<index_t> places(buckets);
    const auto for_each_bucket = [&](auto body) {
        parallel_ranges(buckets, 8 * entries.count / buckets, [&](index_t begin, index_t end) {
            for (index_t bucket = begin; bucket < end; ++bucket)
                body(bucket, bounds[bucket], bounds[bucket + 1] - bounds[bucket]);
        });
    };
    for_each_bucket([&](index_t bucket, index_t first, index_t count) {
        const Entry<T>* own = sorted[bucket] =
            sort_bucket(scratch + first, scratch + entries.count + first, count, shift);
        index_t distinct = count > 0;
        for (index_t i = 1; i < count; ++i) distinct += own[i].row != own[i - 1].row;
        places[bucket] = distinct;
    });
    index_t total = 0;
    for (index_t& place : places) total += std::exchange(place, total);
    for_each_bucket([&](index_t bucket, index_t first, index_t count) {
        const Entry<T>* own = sorted[bucket];
        // Each entry writes the end of its row's bag, so the last one's stays, and nothing has to branch.
        for (index_t i = 0, place = places[bucket] - 1, previous = -1; i < count; previous = own[i++].row) {
            place += own[i].row != previous;
            used[place] = own[i].row, starts[place + 1] = first + i + 1;
            ids[first + i] = own[i].bag, weights[first + i] = own[i].weight;
        }
    });
    starts[0] = 0;
    *reinterpret_cast<index_t*>(data[7]) = total;
}

inline void run_bags(const Bags& spec, char** data) {
    with_float(spec.dtype, [&](auto element) {
        using S = decltype(element);
        switch (spec.mode) {
            case BAGS_POOL: return pool_bags<S>(spec, data);
            case BAGS_DOT: return dot_entries<S>(spec, data);
            case BAGS_WINNERS: return find_winners<S>(spec, data);
            case BAGS_SPREAD: return spread_bags<Computed<S>>(spec, data);
            default: return transpose_bags<Computed<S>>(spec, data);
        }
    });
}
