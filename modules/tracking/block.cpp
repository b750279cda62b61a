#include <sys/mman.h>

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

[[gnu::noinline]] void unref(Block& block) noexcept {
    if (--block.holders == 0) {
        block.holders = 1;
        block.owner->release(block);
    }
}

SingleOwner::SingleOwner(Release frees, std::uint64_t address, std::size_t size)
    : block(*take_blocks(1)), job(std::move(frees)) {
    context = job.context;
    block.owner = this;
    block.address = address;
    block.size = size;
}

void SingleOwner::release(Block& /*same*/) noexcept {
    const std::unique_ptr<SingleOwner> self(this);
    if (on_release) {
        on_release(block, job);
    }
    job.after = std::exchange(block.uses, {});
    if (home) {
        job.after.push_back({home, home->now()});
    }
    block.next = nullptr;
    block.home_use = 0;
    block.has_uses = block.is_awaited = false;
    block.is_revoked = false;
    return_blocks(&block);
    if (job.run) {
        detail::release(std::move(job));
    }
}

} // namespace ferrocu::detail
