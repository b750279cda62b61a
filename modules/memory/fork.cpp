// Keeps idle pinned memory out of a fork. The kernel cannot share a pinned page with the child, so
// it copies each one, at over half a second a GiB.
#include <pthread.h>
#include <sys/mman.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.memory.impl;

namespace ferrocu::detail {
namespace {

struct ForkInProgress {
    /// Held from before the fork until after it: another must not act on this one's marks.
    std::mutex mutex;
    /// Each is locked until then too, so that its idle memory stays so.
    std::vector<std::pair<std::shared_ptr<MemoryCache>, IdleMemory>> caches;
};

/// Advises the whole huge pages in the region, so that none is split.
void advise_on_fork(const Region& region, int advice) noexcept {
    const std::uint64_t begin = round_up(region.address, huge_page);
    const std::uint64_t end = (region.address + region.bytes) / huge_page * huge_page;
    if (begin < end) {
        madvise(reinterpret_cast<void*>(begin), end - begin, advice);
    }
}

void advise_idle(int advice) noexcept {
    for (const auto& [cache, idle] : process_wide<ForkInProgress>().caches) {
        for (const Region& region : idle.regions) {
            advise_on_fork(region, advice);
        }
    }
}

void before_fork() noexcept {
    if (is_forked_child()) {
        return;
    }
    auto& fork = process_wide<ForkInProgress>();
    fork.mutex.lock();
    if (should_leak() || !may_call_driver()) {
        return;
    }
    unless_heap_is_full([&] {
        for (const auto& cache : LiveObjects<MemoryCache>::find(
                 [](const MemoryCache& each) { return each.kind == MemoryKind::pinned; })) {
            fork.caches.emplace_back(cache, cache->hold_idle());
        }
        return true;
    });
    advise_idle(MADV_WIPEONFORK);
}

/// This is all for a child, which releases nothing.
void unlock_caches() noexcept {
    for (auto& [cache, idle] : process_wide<ForkInProgress>().caches) {
        idle.lock = {};
    }
}

void after_fork_in_parent() noexcept {
    if (!is_forked_child()) {
        advise_idle(MADV_KEEPONFORK);
        unlock_caches();
        auto& [mutex, caches] = process_wide<ForkInProgress>();
        caches.clear();
        mutex.unlock();
    }
}

} // namespace

void keep_caches_out_of_fork() {
    [[maybe_unused]] const auto& made_now = process_wide<ForkInProgress>();
    [[maybe_unused]] static const int registered =
        pthread_atfork(before_fork, after_fork_in_parent, unlock_caches);
}

void keep_out_of_fork(const Region& dropped) noexcept {
    advise_on_fork(dropped, MADV_WIPEONFORK);
}

} // namespace ferrocu::detail
