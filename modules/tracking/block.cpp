#include <sys/mman.h>

#include <cstddef>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

struct BlockSupply {
    std::mutex mutex;
    Block* unused = nullptr;
    /// Listed only so that leak checkers can see that they are in use.
    std::vector<void*> slabs;

    void add_slab() {
        // Many live blocks miss the TLB on every drop unless they are in huge pages.
        const std::size_t bytes = slabs.size() < 4 ? 64 * kib : huge_page;
        void* slab = slabs.emplace_back(::operator new(bytes, std::align_val_t{bytes}));
        if (bytes == huge_page) {
            madvise(slab, bytes, MADV_HUGEPAGE);
        }
        for (std::size_t i = bytes / sizeof(Block); i-- > 0;) {
            Block* block = std::construct_at(static_cast<Block*>(slab) + i);
            block->next = std::exchange(unused, block);
        }
    }
};

static_assert(sizeof(Block) == 128);
// Compilers differ on whether a derived class may use its base's padding, so there is none.
static_assert(sizeof(BlockHeader) == 32 && offsetof(BlockHeader, use_version) == 28);

} // namespace

Block* take_blocks(std::size_t count) {
    auto& supply = process_wide<BlockSupply>();
    const std::scoped_lock lock(supply.mutex);
    Block* list = nullptr;
    for (; count > 0; --count) {
        if (supply.unused == nullptr) {
            supply.add_slab();
        }
        Block* block = std::exchange(supply.unused, supply.unused->next);
        block->next = std::exchange(list, block);
    }
    return list;
}

void return_blocks(Block* list) noexcept {
    auto& supply = process_wide<BlockSupply>();
    const std::scoped_lock lock(supply.mutex);
    while (list != nullptr) {
        Block* block = std::exchange(list, list->next);
        block->inherited = 0;
        block->next = std::exchange(supply.unused, block);
    }
}

void drop(Block& block) noexcept {
    if (is_forked_child()) [[unlikely]] {
        return;
    }
    block.generation.store(block.generation.load(std::memory_order_relaxed) + 1,
                           std::memory_order_relaxed);
    // Another thread's search by address either holds the block by now, or will not find it.
    if (block.is_exposed.load(std::memory_order_relaxed)) {
        conceal(block);
        block.was_exposed = true;
    }
    if (block.is_watched) [[unlikely]] {
        block.is_watched = false;
        block.owner->dropped(block);
    }
    // The usual sole holder skips the atomic subtraction, which would cost a third of a drop.
    if (block.holders.load(std::memory_order_acquire) != 1) [[unlikely]] {
        return unref(block);
    }
    block.owner->release(block);
}

void set_unordered(Block& block, bool is_unordered) noexcept {
    block.is_unordered = is_unordered;
    ++block.use_version;
}

[[gnu::noinline]] void unref(Block& block) noexcept {
    if (--block.holders == 0) {
        block.holders = 1;
        block.owner->release(block);
    }
}

SingleOwner::SingleOwner(Release frees, std::uint64_t address, std::size_t size)
    : prepared(std::move(frees)), job(prepared.job()), block(*take_blocks(1)) {
    job.after.reserve(1);
    context = job.context;
    block.owner = this;
    block.address = address;
    block.size = size;
}

void SingleOwner::release(Block& /*same*/) noexcept {
    const std::unique_ptr<SingleOwner> self(this);
    // A driver call that waits for the whole context also waits for the user's own work.
    const bool was_exposed = block.reset() && job.stalls == Stalls::never;
    const Point end = home ? std::max(home->end_of_use(was_exposed), block.inherited) : 0;
    prune_uses(block, end, was_exposed);
    if (on_release) {
        on_release(block, job);
    }
    for (Use& use : std::exchange(block.uses, {})) {
        job.after.push_back({std::move(use.timeline), use.footprint.latest()});
    }
    if (home) {
        job.after.push_back({home, end});
    }
    block.next = nullptr;
    block.has_uses = block.is_awaited = false;
    return_blocks(&block);
    job.run ? prepared.start() : prepared.cancel();
}

} // namespace ferrocu::detail
