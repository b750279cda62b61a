module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.context;
import :heap;

extern "C++" namespace ferrocu::detail {

Block& take_block() {
    return *take_nodes(1);
}

void recycle(Block& block) noexcept {
    block.next = nullptr;
    block.inherited = 0;
    block.home_use = 0;
    block.is_awaited = false;
    block.is_revoked = false;
    give_nodes(static_cast<Node*>(&block));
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
    let_go(block);
}

void let_go(Block& block) noexcept {
    // The usual sole holder skips the atomic subtraction, which would cost a third of a drop.
    if (block.holders.load(std::memory_order_acquire) != 1) [[unlikely]] {
        if (--block.holders != 0) {
            return;
        }
        block.holders = 1;
    }
    block.owner->release(block);
}

std::vector<Fence> take_fences(Block& block) {
    std::vector<Fence> fences = std::exchange(block.uses, {});
    block.has_uses = false;
    if (const auto& home = block.owner->home) {
        fences.push_back({home, home->now()});
    }
    return fences;
}

CudaError slice_error(std::size_t offset, std::size_t count, std::size_t size) {
    return {ErrorKind::invalid_argument, concat("take ", count, " elements at ", offset),
            concat("there are only ", size)};
}

Result<> check_cast(const Region& region, std::size_t size, std::size_t alignment) {
    if (region.bytes % size == 0 && region.address % alignment == 0) {
        return {};
    }
    return fail(ErrorKind::invalid_argument,
                concat("view ", region.bytes, " bytes as elements of ", size),
                region.bytes % size != 0 ? std::string("they do not divide evenly")
                                         : concat("the address is not aligned to ", alignment));
}

} // namespace ferrocu::detail
