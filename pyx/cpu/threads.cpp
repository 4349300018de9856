#include "threads.hpp"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

namespace glueball {
namespace {

// Long enough to bridge the Python between two kernels; waking a sleeper costs about 50 us.
constexpr auto SPIN_TIME = std::chrono::microseconds(300);
// On a busy machine a yield gives away milliseconds, so a caller first allows the last tasks this long to finish.
constexpr auto CALLER_PATIENCE = std::chrono::microseconds(200);

std::atomic<int> wanted_threads{1};
thread_local bool is_in_task = false;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

using Duration = std::chrono::steady_clock::duration;

// Yields once `patience` is over, so that a thread we wait for can have our core on a busy machine.
template <class Condition>
bool spin_until(Condition done, Duration patience, Duration limit) {
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
        for (int spin = 0; spin < 128; ++spin) {
            if (done()) return true;
            relax();
        }
        const Duration waited = std::chrono::steady_clock::now() - start;
        if (waited > limit) return false;
        if (waited >= patience) std::this_thread::yield();
    }
}

class Pool {
public:
    bool try_run(index_t count, TaskFunction function, const void* context) {
        if (busy_.exchange(true, std::memory_order_acquire)) return false;
        start_workers();
        function_ = function;
        context_ = context;
        shares_ = int(std::min<index_t>(count, std::min(workers_ + 1, wanted_threads.load())));
        for (int share = 0; share < shares_; ++share) {
            share_[share].next.store(count * share / shares_, std::memory_order_relaxed);
            share_[share].end = count * (share + 1) / shares_;
        }
        ++job_;
        if (sleepers_ > 0) {
            std::lock_guard<std::mutex> lock(mutex_);
            wake_.notify_all();
        }
        work(0);
        // Closing the job first means that we never wait for a worker that has not woken yet.
        ++job_;
        spin_until([&] { return inside_ == 0; }, CALLER_PATIENCE, Duration::max());
        busy_.store(false, std::memory_order_release);
        return true;
    }

private:
    struct alignas(128) Share {
        std::atomic<index_t> next;
        index_t end;
    };

    void start_workers() {
        if (workers_ + 1 >= wanted_threads) return;
        // Signals belong to Python's threads, except the faults that a debugger has to see.
        sigset_t all, previous;
        sigfillset(&all);
        for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
        pthread_sigmask(SIG_SETMASK, &all, &previous);
        try {
            for (; workers_ + 1 < wanted_threads; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
        } catch (const std::system_error&) {
            wanted_threads = workers_ + 1;  // a limit on processes: carry on with the threads we have
        }
        pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    }

    // A thread starts on its own share, whose data its cache is likely to hold, then helps the others.
    void work(int thread) {
        is_in_task = true;
        for (int step = 0; step < shares_; ++step) {
            Share& share = share_[(thread + step) % shares_];
            for (index_t task; (task = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;)
                function_(context_, task);
        }
        is_in_task = false;
    }

    void serve(int thread) {
        try {
            thread_scratch();
        } catch (const std::bad_alloc&) {
            return;  // the other threads take this one's share
        }
        for (std::uint64_t finished = 0;;) {
            std::uint64_t job;
            const auto has_job = [&] { return (job = job_) % 2 == 1 && job != finished; };
            if (thread >= wanted_threads || !spin_until(has_job, Duration::zero(), SPIN_TIME)) {
                std::unique_lock<std::mutex> lock(mutex_);
                const std::uint64_t last = job_;
                ++sleepers_;
                wake_.wait(lock, [&] { return has_job() || job != last; });
                --sleepers_;
                if (!has_job()) continue;  // too late for that job, but another is likely to follow
            }
            ++inside_;
            if (job_ == job && thread < shares_) work(thread);
            --inside_;
            finished = job;
        }
    }

    std::atomic<bool> busy_{false};
    alignas(128) std::atomic<std::uint64_t> job_{0};  // odd while a job is open
    TaskFunction function_ = nullptr;
    const void* context_ = nullptr;
    int shares_ = 0, workers_ = 0;
    alignas(128) std::atomic<int> inside_{0};
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable wake_;
    Share share_[MAX_THREADS];
};

// Never destroyed, since workers outlive main. A forked child has no workers, so it starts afresh.
Pool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { new (pool) Pool; });
    return new Pool;
}();

}  // namespace

int thread_count() { return is_in_task ? 1 : wanted_threads.load(); }

void set_thread_count(int count) { wanted_threads = std::clamp(count, 1, MAX_THREADS); }

char* thread_scratch() {
    struct alignas(64) Scratch {
        char bytes[SCRATCH_BYTES];
    };
    thread_local std::unique_ptr<Scratch> scratch(new Scratch);
    return scratch->bytes;
}

void run_tasks(index_t count, TaskFunction function, const void* context) {
    if (count > 1 && thread_count() > 1) {
        thread_scratch();  // the only thing in a task that can throw, so let it throw before the job opens
        if (pool->try_run(count, function, context)) return;
    }
    for (index_t task = 0; task < count; ++task) function(context, task);
}

void run_in_lanes(index_t count, int lanes, LaneFunction function, const void* context) {
    std::atomic<index_t> next{0};
    const auto work = [&](index_t lane) {
        for (index_t item; (item = next.fetch_add(1, std::memory_order_relaxed)) < count;)
            function(context, item, lane);
    };
    run_tasks(lanes, [](const void* own, index_t lane) { (*static_cast<decltype(&work)>(own))(lane); }, &work);
}

}  // namespace glueball
