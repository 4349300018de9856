// Draws among a number of outcomes.

// One thread has a row, which first holds the running sums of its chances. Going backwards, an outcome takes its share
// of the trials that are left; the first that has a chance takes them all, and no rounding gives any to one without.
template <int AXES>
void multinomial(const index_t* trials, const double* chances, const std::uint64_t* key, index_t* out, Fault* fault,
                 const Indices<AXES>& shape, const Indices<AXES>& trial_strides, const Indices<AXES>& chance_strides,
                 index_t outcomes, double slack) {
    for (const index_t row : grid_stride(shape.product())) {
        const auto place = unravel(row, shape);
        const double* own = chances + dot(place, chance_strides);
        index_t *counts = out + row * outcomes, left = trials[dot(place, trial_strides)];
        const index_t last = outcomes - 1;
        double leading = 0;
        for (index_t at = 0; at < last; ++at) counts[at] = reinterpret<index_t>(leading += own[at]);
        if (leading > 1 + slack) fault->report(row);
        const double rest = std::fabs(leading + own[last] - 1) <= slack ? own[last] : std::fmax(1 - leading, 0.0);
        counts[last] = reinterpret<index_t>(leading + rest);
        for (index_t at = last; at >= 0; --at) {
            const double share = (at == last ? rest : own[at]) / reinterpret<double>(counts[at]);
            counts[at] = left ? Random(key, row * outcomes + at).binomial(left, share) : 0;
            left -= counts[at];
        }
    }
}

// One block makes running sums that never fall, and that stay level where a chance is 0.
inline void running_chances(const double* chances, double* sums, Fault* fault, index_t count, index_t needed, double slack) {
    __shared__ double totals[256];
    const index_t own = threadIdx.x, segment = ceil_div(count, blockDim.x);
    const Range part{own * segment, 1, std::min((own + 1) * segment, count)};
    double sum = 0, before = 0;
    index_t possible = 0;
    for (const index_t at : part) {
        sums[at] = sum += chances[at];
        possible += chances[at] > 0;
    }
    totals[own] = sum;
    __syncthreads();
    possible = across_team(possible, [](index_t a, index_t b) { return a + b; }, blockDim.x);
    for (index_t thread = 0; thread < own; ++thread) before += totals[thread];
    for (const index_t at : part) sums[at] += before;
    if (own + 1 == blockDim.x && (possible < needed || !(std::fabs(before + sum - 1) <= slack))) fault->report(0);
}

inline void weighted_picks(const double* sums, const std::uint64_t* key, index_t* out, index_t count, index_t population) {
    for (const index_t at : grid_stride(count)) {
        const double target = Random(key, at).random() * sums[population - 1];
        out[at] = first_not(0, population - 1, [=](index_t item) { return sums[item] <= target; });
    }
}

// In the order of these, the items are picks without replacement: each has a waiting time whose rate is its chance.
// Positive doubles sort as their bits do, and the factor keeps the longest time finite.
inline void arrivals(const double* chances, const std::uint64_t* key, index_t* out, index_t population) {
    for (const index_t at : grid_stride(population)) {
        Random random(key, at);
        if (!chances) out[at] = index_t(random.bits());
        else out[at] = reinterpret<index_t>(random.standard_exponential() * 0x1p-100 / std::fabs(chances[at]));
    }
}

inline void first_positions(const Sorted* sorted, index_t* out, index_t count) {
    for (const index_t at : grid_stride(count)) out[at] = sorted[at].position;
}

// The start of a permutation that is too long to sort. A Feistel network permutes the numbers of 2 * `half` bits,
// and is applied again until one lies within the population.
inline void scrambled_positions(const std::uint64_t* key, index_t* out, index_t count, index_t population, index_t half) {
    const std::uint64_t mask = (std::uint64_t(1) << half) - 1;
    for (const index_t at : grid_stride(count)) {
        std::uint64_t value = at;
        do {
            for (std::uint64_t round = 0; round < 8; ++round) {
                const std::uint64_t right = value & mask;
                value = right << half | ((value >> half ^ Random(key, round << 32 | right).bits()) & mask);
            }
        } while (value >= std::uint64_t(population));
        out[at] = index_t(value);
    }
}
