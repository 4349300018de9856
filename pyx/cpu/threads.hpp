// The one thread pool.
#pragma once

#include <cstddef>

#include "kernels.hpp"

namespace glueball {

constexpr int MAX_THREADS = 256;
constexpr std::size_t SCRATCH_BYTES = 5 << 20;

int thread_count();  // 1 inside a task
void set_thread_count(int count);

// SCRATCH_BYTES that belong to the calling thread, aligned to a cache line.
char* thread_scratch();

using TaskFunction = void (*)(const void* context, index_t task);

// Runs tasks 0 to count - 1 and returns when all are done. If the pool is busy, the caller runs them alone.
void run_tasks(index_t count, TaskFunction function, const void* context);

using LaneFunction = void (*)(const void* context, index_t item, index_t lane);

// The same for items that need space of their own: no two that run at one time have the same lane.
void run_in_lanes(index_t count, int lanes, LaneFunction function, const void* context);

}  // namespace glueball
