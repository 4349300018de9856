// Memory for arrays: freed blocks wait in size classes, so a repeated training step makes no system call and
// takes no page fault. pyx/reclaiming.py decides when they go back to the system. Only called with the GIL held.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

// AddressSanitizer has to be told which parts of the pool's blocks are in use.
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

namespace glueball {

// Small blocks come from malloc, which in glibc keeps whatever is freed below the top of its heap.
inline void trim_heap() {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

class Allocator {
public:
    std::size_t cached_bytes = 0, cache_limit = std::size_t(1) << 30;
    // How much more may be taken from the system before it is short. Past that, new blocks displace those that wait.
    std::int64_t headroom = INT64_MAX;
    std::uint64_t tick = 0;  // freed blocks are stamped with it

    // Aligned to a cache line; null if the system refuses.
    char* allocate(std::size_t bytes) {
        if (bytes > std::size_t(1) << 56) return nullptr;
        const std::size_t wanted = bytes;
        const int size_class = round_up(bytes);
        Header* block = waiting_[size_class].newest;
        // Sizes that change from call to call would each fault in pages of their own, so one of up to twice will do.
        for (int larger = 1; !block && bytes >= MAPPED_FROM && larger < 4; ++larger)
            block = waiting_[size_class + larger].newest;
        if (block) {
            remove(block);
        } else if (!(block = grow(bytes, wanted, size_class))) {
            return nullptr;
        }
        ASAN_POISON_MEMORY_REGION(block + 1, block->bytes);
        ASAN_UNPOISON_MEMORY_REGION(block + 1, wanted);
        return reinterpret_cast<char*>(block + 1);
    }

    void release(char* memory) {
        Header* block = reinterpret_cast<Header*>(memory) - 1;
        ASAN_POISON_MEMORY_REGION(memory, block->bytes);
        if (block->bytes > cache_limit) return give_back(block);
        if (cached_bytes + block->bytes > cache_limit) trim(cache_limit - block->bytes);
        block->freed_at = tick;
        waiting_[block->size_class].push(block, &Header::in_class);
        all_.push(block, &Header::by_age);
        cached_bytes += block->bytes;
    }

    // Returns the blocks that have waited longest to the system.
    void trim(std::size_t bytes_to_keep) {
        while (cached_bytes > bytes_to_keep) give_back_oldest();
    }

    void trim_older_than(std::uint64_t ticks) {
        while (all_.oldest && tick - all_.oldest->freed_at > ticks) give_back_oldest();
    }

private:
    static constexpr std::size_t MAPPED_FROM = 256 << 10, HUGE_PAGE = 2 << 20, COLOURS = 4096;

    struct Header;
    struct Links {
        Header *older, *newer;
    };
    struct alignas(64) Header {
        Links in_class, by_age;
        std::size_t bytes;
        void* mapping;
        int size_class;
        std::uint64_t freed_at;
    };
    struct List {
        Header *oldest = nullptr, *newest = nullptr;

        void push(Header* block, Links Header::*links) {
            block->*links = {newest, nullptr};
            (newest ? (newest->*links).newer : oldest) = block;
            newest = block;
        }
        void remove(Header* block, Links Header::*links) {
            const Links own = block->*links;
            (own.older ? (own.older->*links).newer : oldest) = own.newer;
            (own.newer ? (own.newer->*links).older : newest) = own.older;
        }
    };

    // Four classes for each power of two, so at most a fifth of a large block goes unused.
    static int round_up(std::size_t& bytes) {
        if (bytes <= 256) {
            const int lines = bytes ? int(bytes + 63) / 64 : 1;
            bytes = lines * 64;
            return lines - 1;
        }
        const int shift = 61 - __builtin_clzll(bytes - 1);
        const int quarters = int((bytes - 1) >> shift) + 1;
        bytes = std::size_t(quarters) << shift;
        return 4 * (shift - 6) + quarters - 1;
    }

    static std::size_t mapped_size(std::size_t bytes) {
        return bytes + 2 * COLOURS + (bytes >= HUGE_PAGE ? HUGE_PAGE : 0);
    }

    [[gnu::noinline]] Header* grow(std::size_t bytes, std::size_t wanted, int size_class) {
        if (headroom < std::int64_t(bytes)) trim(cached_bytes > bytes ? cached_bytes - bytes : 0);
        else headroom -= bytes;
        if (Header* block = obtain(bytes, wanted, size_class)) return block;
        trim(0);
        trim_heap();
        return obtain(bytes, wanted, size_class);
    }

    Header* obtain(std::size_t bytes, std::size_t wanted, int size_class) {
        void *mapping = nullptr, *start;
        if (bytes < MAPPED_FROM) {
            if (posix_memalign(&start, alignof(Header), sizeof(Header) + bytes) != 0) return nullptr;
        } else {
            mapping = mmap(nullptr, mapped_size(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (mapping == MAP_FAILED) return nullptr;
            auto address = reinterpret_cast<std::uintptr_t>(mapping);
            if (bytes >= HUGE_PAGE) {
                address = (address + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
#ifdef MADV_HUGEPAGE
                // Not for the rest of the size class, which would then be resident although nothing touches it.
                madvise(reinterpret_cast<void*>(address), wanted / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
            }
            // Arrays that all start at the same place in a page would compete for the same cache sets.
            colour_ = (colour_ + 9 * 64) % COLOURS;
            start = reinterpret_cast<void*>(address + colour_);
        }
        Header* block = static_cast<Header*>(start);
        *block = {{}, {}, bytes, mapping, size_class, 0};
        return block;
    }

    static void give_back(Header* block) {
        ASAN_UNPOISON_MEMORY_REGION(block + 1, block->bytes);
        if (block->mapping) munmap(block->mapping, mapped_size(block->bytes));
        else std::free(block);
    }

    void give_back_oldest() {
        Header* block = all_.oldest;
        remove(block);
        give_back(block);
    }

    void remove(Header* block) {
        waiting_[block->size_class].remove(block, &Header::in_class);
        all_.remove(block, &Header::by_age);
        cached_bytes -= block->bytes;
    }

    List waiting_[256], all_;
    std::size_t colour_ = 0;
};

}  // namespace glueball
