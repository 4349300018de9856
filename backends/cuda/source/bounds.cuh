// Checks the ends of bags, and puts a zero before them. Without groups, the segments are given as groups too.
// A fault's position is a rule's number times (bags + 1), plus a place. The rules are in the CPU's order: each of the
// segments and then their last, the same for the groups, and that both agree.

// Gives the end at this place, or 0 for a bad one, since later kernels may still run.
template <class Shown, class T>
ALWAYS_INLINE index_t checked_end(const T* ends, index_t at, index_t count, index_t entries, index_t first_rule,
                                  index_t second_rule, Check check) {
    const double end = convert<double>(ends[at]), previous = at ? convert<double>(ends[at - 1]) : 0;
    const bool is_good = end == std::floor(end) && end >= previous && end <= entries;
    if (!is_good) check.report(first_rule + at, convert<Shown>(ends[at]), previous);
    else if (at == count - 1 && end != entries) check.report(second_rule, convert<Shown>(ends[at]));
    return is_good && end > 0 ? index_t(end) : 0;
}

template <class Segment, class Group, class ShownSegment, class ShownGroup>
void bounds(const Segment* segments, const Group* groups, index_t* out, index_t samples, index_t bags, index_t entries,
            Check check) {
    const index_t rule = bags + 1;
    for (const index_t at : grid_stride(bags + 1)) {
        if (at == bags) {
            out[0] = 0;
            if (bags == 0 && entries > 0) check.report(rule);
            continue;
        }
        out[at + 1] = checked_end<ShownGroup>(groups, at, bags, entries, 2 * rule, 3 * rule, check);
        if (at >= samples) continue;
        const double end = checked_end<ShownSegment>(segments, at, samples, entries, 0, rule, check);
        const Group last = groups[(at + 1) * (bags / samples) - 1];
        if (convert<double>(last) != end) check.report(4 * rule + at, convert<ShownGroup>(last), end);
    }
}
