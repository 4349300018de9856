// Checks the ends of bags, and puts a zero before them. Without groups, the segments are given as groups too.

template <class Segment, class Group>
void bounds(const Segment* segments, const Group* groups, index_t* out, Fault* fault, index_t samples, index_t bags,
            index_t entries) {
    const auto bound = [=](index_t at) { return at ? convert<double>(groups[at - 1]) : 0.0; };
    const index_t each = samples ? bags / samples : 1;
    for (const index_t at : grid_stride(bags + 1)) {
        const double end = bound(at);
        bool is_good = end == std::floor(end) && (at == bags ? end == entries : end <= entries);
        if (at > 0) is_good &= end >= bound(at - 1);
        if (at > 0 && at % each == 0) is_good &= end == convert<double>(segments[at / each - 1]);
        if (is_good) out[at] = index_t(end);
        else fault->report(at);
    }
}
