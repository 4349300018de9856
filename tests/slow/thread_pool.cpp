// For ThreadSanitizer: callers that share the pool, nest jobs, resize it and let it fall asleep.
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "threads.hpp"

using namespace glueball;

namespace {

// The cells are plain memory, so only the pool orders their writes with the caller's reads.
struct Job {
    std::vector<long> cells, lanes;
};

Job& job_of(const void* context) { return *static_cast<Job*>(const_cast<void*>(context)); }

void count_task(const void* context, index_t task) {
    ++thread_scratch()[task];
    ++job_of(context).cells[task];
}

void count_in_lane(const void* context, index_t item, index_t lane) {
    ++job_of(context).cells[item];
    ++job_of(context).lanes[lane];
}

void count_nested(const void* context, index_t task) {
    Job inner{std::vector<long>(3), {}};
    run_tasks(3, count_task, &inner);
    job_of(context).cells[task] += inner.cells[2];
}

long wrong_cells(int caller) {
    long wrong = 0;
    for (int round = 0; round < 3000; ++round) {
        const int count = 1 + (round * 7 + caller) % 90;
        Job job{std::vector<long>(count), std::vector<long>(4)};
        if (round % 50 == caller) set_thread_count(1 + round / 50 % 6);
        if (round % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
        run_tasks(count, count_task, &job);
        run_in_lanes(count, 4, count_in_lane, &job);
        run_tasks(count, count_nested, &job);
        for (long cell : job.cells) wrong += cell != 3;
    }
    return wrong;
}

}  // namespace

int main() {
    long wrong = wrong_cells(0), theirs[3];
    std::vector<std::thread> callers;
    for (int caller = 0; caller < 3; ++caller)
        callers.emplace_back([&, caller] { theirs[caller] = wrong_cells(caller); });
    for (int caller = 0; caller < 3; ++caller) {
        callers[caller].join();
        wrong += theirs[caller];
    }
    std::printf("%ld tasks did not run exactly once\n", wrong);
    return wrong != 0;
}
