module;

#include <ferrocu/try.hpp>

#include <cstdint>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.context;
import :direct;
import :pool;

extern "C++" namespace ferrocu {

using detail::AllocatorAccess;
using detail::Slot;
using detail::Source;

namespace {

/// A partition shares its primary context's memory.
const std::shared_ptr<detail::Core>& root_of(const Context& context) {
    return detail::ContextAccess::state(context).root().core;
}

std::shared_ptr<Source> make_source(const std::shared_ptr<detail::Core>& core, Slot slot) {
    if (slot == Slot::pooled_memory || slot == Slot::pinned_memory) {
        return detail::make_pool(core, slot == Slot::pinned_memory ? MemoryKind::pinned
                                                                   : MemoryKind::device);
    }
    const auto kind = slot == Slot::managed_memory ? MemoryKind::managed : MemoryKind::device;
    return detail::make_direct_source(
        core, kind, std::make_shared<detail::Ledger>(),
        [core, kind](std::size_t bytes) { return detail::allocate_raw(core, kind, bytes); });
}

std::int64_t live_bytes(Source& source) {
    return std::max<std::int64_t>(0, source.ledger->live + source.unreported_bytes());
}

} // namespace

Allocator::Allocator(const std::shared_ptr<Source>& source)
    : source_(source.get(), [held = source](Source*) mutable {
          detail::release({.run = [kept = std::move(held)] {
              kept->close();
              return Result<>();
          }});
      }) {
    detail::enrol(source);
}

const Allocator& AllocatorAccess::in_slot(const Context& context, Slot slot) {
    return ContextAccess::state(context).root().get<Allocator>(slot, [&] {
        return std::make_shared<Allocator>(Allocator(make_source(root_of(context), slot)));
    });
}

Result<Source*> detail::source_of(const Allocator& allocator, MemoryKind kind) {
    if (allocator.kind() != kind) [[unlikely]] {
        return fail(ErrorKind::invalid_argument, concat("allocate ", name_of(kind), " memory"),
                    concat("the allocator gives ", name_of(allocator.kind()), " memory"));
    }
    return &AllocatorAccess::source(allocator);
}

Result<Allocator> Allocator::standard(const Context& context, MemoryKind kind) {
    FERROCU_TRY(driver::load());
    if (kind == MemoryKind::pageable) {
        return fail(ErrorKind::invalid_argument, "find an allocator", "pageable memory has none");
    }
    return AllocatorAccess::in_slot(context, detail::standard_slot(kind));
}

Result<Allocator> Allocator::plain(const Context& context) {
    FERROCU_TRY(driver::load());
    return AllocatorAccess::in_slot(context, Slot::plain_memory);
}

Result<Allocator> Allocator::pool(const Context& context) {
    FERROCU_TRY(driver::load());
    return Allocator(detail::make_pool(root_of(context), MemoryKind::device));
}

Result<Allocator> Allocator::driver_pool(const Context& context) {
    return Allocator(FERROCU_TRY(detail::make_driver_pool(root_of(context))));
}

Result<Allocator> Allocator::custom(const Context& context,
                                    std::shared_ptr<MemoryResource> resource) {
    FERROCU_TRY(driver::load());
    if (!resource) {
        return fail(ErrorKind::invalid_argument, "make an allocator", "the resource is null");
    }
    const auto& core = root_of(context);
    auto obtain = [core,
                   resource = std::move(resource)](std::size_t bytes) -> Result<detail::RawMemory> {
        const auto entered = FERROCU_TRY(core->enter());
        const detail::Relaxed relaxed;
        void* pointer = FERROCU_TRY(resource->allocate(bytes));
        if (pointer == nullptr) {
            return fail(ErrorKind::out_of_memory, "allocate", "the resource gave a null pointer");
        }
        return detail::RawMemory{reinterpret_cast<std::uintptr_t>(pointer),
                                 {.core = core, .run = [resource, pointer, bytes] {
                                      resource->deallocate(pointer, bytes);
                                      return Result<>();
                                  }}};
    };
    return Allocator(detail::make_direct_source(
        core, MemoryKind::device, std::make_shared<detail::Ledger>(), std::move(obtain)));
}

MemoryUsage Allocator::usage() const {
    const std::int64_t live = live_bytes(*source_);
    source_->ledger->raise_peak(live);
    MemoryUsage usage{static_cast<std::size_t>(live),
                      static_cast<std::size_t>(source_->ledger->peak.load())};
    usage.reserved = std::max(source_->reserved_bytes(), usage.live);
    usage.cached = usage.reserved - usage.live;
    return usage;
}

void Allocator::reset_peak() const {
    source_->ledger->peak = live_bytes(*source_);
}

void Allocator::set_limit(std::optional<std::size_t> bytes) const noexcept {
    source_->ledger->limit = bytes.value_or(SIZE_MAX);
}

Result<> Allocator::trim() const {
    const auto entered = FERROCU_TRY(source_->core->enter());
    detail::drain(detail::Drain::now);
    return source_->trim();
}

void Allocator::track_sites(bool on) const noexcept {
    source_->ledger->keeps_sites = on;
}

std::vector<Allocation> Allocator::live_allocations() const {
    const std::scoped_lock lock(source_->ledger->sites_mutex);
    std::vector<Allocation> allocations;
    allocations.reserve(source_->ledger->sites.size());
    for (const auto& [block, allocation] : source_->ledger->sites) {
        allocations.push_back(allocation);
    }
    return allocations;
}

} // namespace ferrocu
