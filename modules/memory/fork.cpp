// Keeps idle pinned memory out of a fork. The kernel cannot share a pinned page with the child, so
// it copies each one, at over half a second a GiB.
#include <pthread.h>
#include <sys/mman.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;

namespace ferrocu::detail {
namespace {

struct ForkInProgress {
    /// Held from before the fork until after it: another must not act on this one's marks.
    std::mutex mutex;
    std::vector<std::shared_ptr<PinnedPages>> marked;
};

/// Marks the whole huge pages between two addresses, so that none is split.
///
/// With MADV_DONTFORK, a child would crash on a buffer whose address was first taken there. Such a
/// buffer looks idle, and is still uninitialised, so zeros will do.
void wipe_on_fork(std::uint64_t begin, std::uint64_t end) {
    begin = round_up(begin, huge_page);
    end -= end % huge_page;
    if (begin < end) {
        madvise(reinterpret_cast<void*>(begin), end - begin, MADV_WIPEONFORK);
    }
}

void mark_idle_parts(const PinnedPages& pinned) {
    const Region whole = host_region(pinned.pages.data(), pinned.pages.size());
    FoundRegions found;
    found.add_overlaps(whole);
    // A destroyed context's buffers are not found, but the host can still read them.
    if (!pinned.context->is_alive()) {
        return;
    }
    std::map<std::uint64_t, std::size_t> live;
    for (const Region& buffer : found.with({})) {
        live[buffer.address] = buffer.bytes;
    }
    std::uint64_t idle = whole.address;
    for (const auto& [address, bytes] : live) {
        wipe_on_fork(idle, address);
        idle = std::max(idle, address + bytes);
    }
    wipe_on_fork(idle, whole.address + whole.bytes);
}

void before_fork() noexcept {
    if (is_forked_child()) {
        return;
    }
    auto& [mutex, marked] = process_wide<ForkInProgress>();
    mutex.lock();
    if (!should_leak() && may_call_driver()) {
        try {
            marked = LiveObjects<PinnedPages>::find([](const PinnedPages&) { return true; });
            for (const auto& pinned : marked) {
                mark_idle_parts(*pinned);
            }
        } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the rest is copied
        }
    }
}

void remove_marks() noexcept {
    for (const auto& pinned : process_wide<ForkInProgress>().marked) {
        madvise(pinned->pages.data(), pinned->pages.size(), MADV_KEEPONFORK);
    }
}

void after_fork_in_parent() noexcept {
    if (!is_forked_child()) {
        remove_marks();
        auto& [mutex, marked] = process_wide<ForkInProgress>();
        marked.clear();
        mutex.unlock();
    }
}

} // namespace

void keep_idle_out_of_fork(const std::shared_ptr<PinnedPages>& pinned) {
    // A child releases nothing, so its list stays as it is.
    [[maybe_unused]] static const int registered =
        pthread_atfork(before_fork, after_fork_in_parent, remove_marks);
    LiveObjects<PinnedPages>::add(pinned);
}

} // namespace ferrocu::detail
