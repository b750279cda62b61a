module;

#include <ferrocu/try.hpp>

module ferrocu.array;

import ferrocu.std;
import ferrocu.error;
import ferrocu.trace;
import ferrocu.device;
import ferrocu.context;
import ferrocu.memory;
import :mapped;

extern "C++" namespace ferrocu::detail {
namespace {

/// Each piece costs a driver call to make, and is freed whole or not at all.
constexpr std::size_t largest_piece = gib;

/// A block reserves addresses for the whole GPU until an eighth of a process's are taken, and from
/// then on only a multiple of its size.
constexpr std::size_t address_budget = std::size_t{1} << 44U;
constexpr std::size_t modest_reach = 16;

std::atomic<std::size_t> addresses_taken = 0;

} // namespace

Mapped::Mapped(Source& source, std::shared_ptr<Reservation> addresses, std::size_t granule)
    : source_(source.shared_from_this()), addresses_(std::move(addresses)), granule_(granule) {
    core = source.core;
    addresses_taken += reach();
}

Block* Mapped::reserve(Source& source, Timeline& home, std::size_t bytes) {
    const std::size_t total = source.core->identity().device.properties().total_memory;
    const std::size_t granule = mapping_granule(*source.core).value_or(0);
    if (granule == 0 || bytes > total) {
        return nullptr;
    }
    const std::size_t modest = std::min(total, modest_reach * bytes);
    for (const std::size_t reach : {addresses_taken < address_budget ? total : modest, modest}) {
        if (auto addresses = Reservation::create(source.core, reach, granule)) {
            Block& block = take_block();
            block.address = (*addresses)->address();
            block.size = 0;
            block.owner = new Mapped(source, std::move(*addresses), granule);
            block.owner->home = home.shared_from_this();
            return &block;
        }
    }
    return nullptr;
}

Mapped* Mapped::of(const Block* block) noexcept {
    return block != nullptr ? dynamic_cast<Mapped*>(block->owner) : nullptr;
}

Result<> Mapped::extend(Block& block, std::size_t bytes) {
    Ledger& ledger = *source_->ledger;
    const std::size_t added = round_up(bytes, granule_) - block.size;
    FERROCU_TRY(ledger.reserve(added, granule_));
    if (auto mapped = addresses_->map(block.address + block.size, added, largest_piece); !mapped) {
        ledger.reserved -= added;
        return mapped;
    }
    ledger.raise_peak(ledger.live += static_cast<std::int64_t>(added));
    block.size += added;
    return {};
}

Result<> Mapped::grow(Block& block, std::size_t needed, std::size_t wanted,
                      const std::source_location& site) {
    const TraceRange range("ferrocu: grow vector");
    drain(Drain::if_due);
    // Headroom is not worth emptying caches or waiting for.
    if (wanted == needed || !extend(block, std::min(wanted, reach()))) {
        FERROCU_TRY(
            with_room(*source_, needed - block.size, [&] { return extend(block, needed); }));
    }
    if (Ledger& ledger = *source_->ledger; ledger.keeps_sites || block.is_watched) {
        const std::scoped_lock lock(ledger.sites_mutex);
        ledger.sites[&block] = {reinterpret_cast<const void*>(block.address), block.size, site};
        block.is_watched = true;
    }
    return {};
}

std::size_t Mapped::cut_for(std::size_t bytes) const noexcept {
    const auto& [start, size] =
        *std::prev(addresses_->pieces().lower_bound(addresses_->address() + bytes));
    return start + size - addresses_->address();
}

Result<> Mapped::cut(Block& block, std::size_t size) {
    FERROCU_TRY(home->wait(home->now()));
    FERROCU_TRY(wait_for_uses(block));
    ++block.generation;
    while (block.size > size) {
        const auto [start, length] = *addresses_->pieces().rbegin();
        FERROCU_TRY(addresses_->unmap(start));
        block.size -= length;
        source_->ledger->live -= static_cast<std::int64_t>(length);
        source_->ledger->reserved -= length;
    }
    return {};
}

void Mapped::dropped(Block& block) noexcept {
    source_->ledger->forget_site(block);
}

void Mapped::release(Block& block) noexcept {
    const std::unique_ptr<Mapped> self(this);
    addresses_taken -= reach();
    source_->ledger->live -= static_cast<std::int64_t>(block.size);
    Release job{.after = take_fences(block),
                .run = [addresses = std::move(addresses_), source = source_, size = block.size] {
                    // The memory goes with `addresses`, when this job is dropped.
                    source->ledger->reserved -= size;
                    return Result<>();
                }};
    recycle(block);
    detail::release(std::move(job));
}

} // namespace ferrocu::detail
