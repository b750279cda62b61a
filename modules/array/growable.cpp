#include <ferrocu/try.hpp>

import ferrocu.trace;
import ferrocu.array.growable;
import ferrocu.array;

namespace ferrocu::detail {
namespace {

/// Each piece costs driver calls to make, and is freed whole or not at all. At most a sixteenth of
/// what is below it, so that a cut anywhere leaves little over.
std::size_t piece_at(std::size_t offset) noexcept {
    return std::clamp(std::bit_floor(offset / 16), 16 * mib, gib);
}

/// A block reserves addresses for the whole GPU until an eighth of a process's are taken, and from
/// then on only a multiple of its size.
constexpr std::size_t address_budget = std::size_t{1} << 44U;
constexpr std::size_t modest_factor = 16;

std::atomic<std::size_t> addresses_taken = 0;

/// Made ahead, so that a drop allocates nothing. The memory is unmapped when the job is dropped.
Release unmapping(AllocatorImpl& allocator, const std::shared_ptr<Reservation>& addresses) {
    Release job;
    job.run = [addresses, impl = allocator.shared_from_this()] {
        for (const auto& [start, size] : addresses->pieces()) {
            impl->counters->reserved -= size;
        }
        return Result<>();
    };
    return job;
}

} // namespace

GrowableOwner::GrowableOwner(AllocatorImpl& allocator, std::shared_ptr<Reservation> addresses,
                             std::size_t granule)
    : SingleOwner(unmapping(allocator, addresses), addresses->address(), 0),
      impl_(allocator.shared_from_this()), addresses_(std::move(addresses)), granule_(granule) {
    context = allocator.context;
    addresses_taken += max_size();
    on_drop = [this](Block& dropped) { impl_->counters->forget_site(dropped); };
    on_release = [this](Block& released, Release& /*frees*/) {
        addresses_taken -= max_size();
        impl_->counters->live -= static_cast<std::int64_t>(released.size);
        addresses_.reset();
    };
}

Block* GrowableOwner::reserve(AllocatorImpl& allocator, Timeline& home, std::size_t bytes) {
    const std::size_t total = allocator.context->device.properties().total_memory;
    const std::size_t granule = mapping_granule(*allocator.context).value_or(0);
    if (granule == 0 || bytes > total) {
        return nullptr;
    }
    const std::size_t most = std::min(total, std::max(address_share(), 2 * bytes));
    const std::size_t modest = std::min(most, modest_factor * bytes);
    for (const std::size_t reach : {addresses_taken < address_budget ? most : modest, modest}) {
        if (auto addresses = Reservation::create(allocator.context, reach, granule)) {
            auto* owner = new GrowableOwner(allocator, std::move(*addresses), granule);
            owner->home = home.shared_from_this();
            return &owner->block;
        }
    }
    return nullptr;
}

GrowableOwner* GrowableOwner::of(const Block* block) noexcept {
    return block != nullptr ? dynamic_cast<GrowableOwner*>(block->owner) : nullptr;
}

Result<> GrowableOwner::extend(std::size_t bytes) {
    UsageCounters& counters = *impl_->counters;
    const std::size_t added = round_up(bytes, granule_) - block.size;
    Charge charge = FERROCU_TRY(counters.reserve(added, granule_));
    FERROCU_TRY(addresses_->map(block.address + block.size, added, [&](std::size_t offset) {
        return round_up(piece_at(offset), granule_);
    }));
    charge.keep();
    counters.raise_peak(counters.live += static_cast<std::int64_t>(added));
    resize(block, block.size + added);
    return {};
}

Result<> GrowableOwner::grow(std::size_t needed, std::size_t wanted,
                             const std::source_location& site) {
    const LibraryRange range("grow vector");
    drain(Drain::if_due);
    // Headroom is not worth emptying caches or waiting for.
    if (wanted == needed || !extend(std::min(wanted, max_size()))) {
        FERROCU_TRY(retry_when_full(*impl_, needed - block.size, [&] { return extend(needed); }));
    }
    if (impl_->counters->keeps_sites || block.is_watched) {
        impl_->counters->keep_site(block, block.size, site);
    }
    return {};
}

std::size_t GrowableOwner::cut_for(std::size_t bytes) const noexcept {
    const auto& [start, size] =
        *std::prev(addresses_->pieces().lower_bound(addresses_->address() + bytes));
    return start + size - addresses_->address();
}

Result<> GrowableOwner::cut(std::size_t size) {
    while (block.size > size) {
        const auto [start, length] = *addresses_->pieces().rbegin();
        FERROCU_TRY(addresses_->unmap(start));
        resize(block, block.size - length);
        impl_->counters->live -= static_cast<std::int64_t>(length);
        impl_->counters->reserved -= length;
    }
    return {};
}

} // namespace ferrocu::detail
