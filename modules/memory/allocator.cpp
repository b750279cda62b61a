#include <ferrocu/try.hpp>

#include <cstdint>

import ferrocu.driver;
import ferrocu.memory.allocators;

namespace ferrocu {

using namespace detail;

namespace {

/// A partition shares its primary context's memory.
ContextRef root_of(const Context& context) {
    return record_of(context).root->ref();
}

std::shared_ptr<AllocatorImpl> make_impl(const ContextRef& context, Slot slot,
                                         const std::shared_ptr<UsageCounters>& counters) {
    if (slot == Slot::pooled_memory || slot == Slot::pinned_memory) {
        return make_pool(context,
                         slot == Slot::pinned_memory ? MemoryKind::pinned : MemoryKind::device,
                         counters);
    }
    const auto kind = slot == Slot::managed_memory ? MemoryKind::managed : MemoryKind::device;
    return make_direct_allocator(context, kind, counters, [context, kind](std::size_t bytes) {
        return allocate_raw(context, kind, bytes);
    });
}

/// One of a context's own allocators. Its buffers can outlive the last `Context`, and the next one
/// then finds the same cache, accounts and limit.
struct StandardAllocator {
    std::mutex mutex;
    std::weak_ptr<AllocatorImpl> impl;
    /// Those of the latest, which has the settings even once it is gone.
    std::shared_ptr<UsageCounters> counters;
};

std::shared_ptr<AllocatorImpl> standard_impl(const ContextRef& root, Slot slot) {
    const auto standard = std::static_pointer_cast<StandardAllocator>(
        root->shared_state(slot, [] { return std::make_shared<StandardAllocator>(); }));
    const std::scoped_lock lock(standard->mutex);
    auto impl = standard->impl.lock();
    if (!impl) {
        auto counters = std::make_shared<UsageCounters>(
            slot == Slot::pinned_memory ? MemoryKind::pinned : MemoryKind::device);
        if (const auto& old = standard->counters) {
            counters->limit = old->limit.load();
            counters->cache_limit = old->cache_limit.load();
            counters->keeps_sites = old->keeps_sites.load();
        }
        standard->counters = std::move(counters);
        standard->impl = impl = make_impl(root, slot, standard->counters);
    }
    return impl;
}

/// What the copies of an `Allocator` share.
struct Handle {
    explicit Handle(const std::shared_ptr<AllocatorImpl>& impl)
        : closing({.run = [impl] {
              impl->close();
              return Result<>();
          }}) {
        impl->open();
    }

    ReleaseOnDrop closing;
};

Result<void*> allocate_from(MemoryResource& resource, std::size_t bytes) {
    const auto threw = [](ErrorKind kind, std::string_view what) {
        return fail(kind, "allocate", concat("the memory resource threw ", what));
    };
    try {
        return resource.allocate(bytes);
    } catch (const std::bad_alloc& exception) {
        return threw(ErrorKind::out_of_memory, quote(exception.what()));
    } catch (const std::exception& exception) {
        return threw(ErrorKind::other, quote(exception.what()));
    } catch (...) {
        return threw(ErrorKind::other, "an exception");
    }
}

} // namespace

Allocator::Allocator(const std::shared_ptr<AllocatorImpl>& allocator)
    : impl_(std::make_shared<Handle>(allocator), allocator.get()) {
    // So that its cache is available when memory runs out.
    if (!allocator->is_listed) {
        LiveObjects<MemoryCache>::add(allocator);
        allocator->is_listed = true;
    }
}

const Allocator& AllocatorAccess::in_slot(const Context& context, Slot slot) {
    ContextRecord& root = *record_of(context).root;
    if (const auto* made = root.find<Allocator>(slot)) {
        return *made;
    }
    auto made = std::make_shared<Allocator>(Allocator(standard_impl(root.ref(), slot)));
    return *static_cast<Allocator*>(root.get(slot, [&] { return made; }));
}

Result<AllocatorImpl*> detail::impl_of(const Allocator& allocator, MemoryKind kind) {
    if (allocator.kind() != kind) [[unlikely]] {
        return fail(ErrorKind::invalid_argument, concat("allocate ", name_of(kind), " memory"),
                    concat("the allocator gives ", name_of(allocator.kind()), " memory"));
    }
    return &AllocatorAccess::impl(allocator);
}

Result<Allocator> Allocator::standard(const Context& context, MemoryKind kind) {
    FERROCU_TRY(driver::load());
    if (kind == MemoryKind::pageable) {
        return fail(ErrorKind::invalid_argument, "find an allocator", "pageable memory has none");
    }
    return guard_host_heap([&]() -> Result<Allocator> {
        return AllocatorAccess::in_slot(context, slot_for(kind, true));
    });
}

Result<Allocator> Allocator::plain(const Context& context) {
    FERROCU_TRY(driver::load());
    return guard_host_heap([&]() -> Result<Allocator> {
        return AllocatorAccess::in_slot(context, Slot::plain_memory);
    });
}

Result<Allocator> Allocator::pool(const Context& context) {
    FERROCU_TRY(driver::load());
    return guard_host_heap([&]() -> Result<Allocator> {
        return Allocator(
            make_pool(root_of(context), MemoryKind::device, std::make_shared<UsageCounters>()));
    });
}

Result<Allocator> Allocator::driver_pool(const Context& context) {
    return guard_host_heap([&]() -> Result<Allocator> {
        return Allocator(FERROCU_TRY(make_driver_pool(root_of(context))));
    });
}

Result<Allocator> Allocator::custom(const Context& context,
                                    std::shared_ptr<MemoryResource> resource) {
    FERROCU_TRY(driver::load());
    if (!resource) {
        return fail(ErrorKind::invalid_argument, "make an allocator", "the resource is null");
    }
    const auto root = root_of(context);
    auto obtain = [root, resource = std::move(resource)](std::size_t bytes) -> Result<RawMemory> {
        const auto scope = FERROCU_TRY(root->enter());
        // Made first, so that nothing can fail once the resource has given its memory.
        const auto pointer = std::make_shared<void*>();
        Release job{.context = root, .run = [resource, pointer, bytes] {
                        resource->deallocate(*pointer, bytes);
                        return Result<>();
                    }};
        *pointer = FERROCU_TRY(allocate_from(*resource, bytes));
        if (*pointer == nullptr) {
            return fail(ErrorKind::out_of_memory, "allocate", "the resource gave a null pointer");
        }
        return RawMemory{reinterpret_cast<std::uintptr_t>(*pointer), std::move(job)};
    };
    return guard_host_heap([&]() -> Result<Allocator> {
        return Allocator(make_direct_allocator(
            root, MemoryKind::device, std::make_shared<UsageCounters>(), std::move(obtain)));
    });
}

MemoryKind Allocator::kind() const noexcept {
    return impl_->kind;
}

MemoryUsage Allocator::usage() const {
    const std::int64_t live = impl_->live_bytes();
    impl_->counters->raise_peak(live);
    MemoryUsage usage{static_cast<std::size_t>(live),
                      static_cast<std::size_t>(impl_->counters->peak.load())};
    usage.reserved = std::max(impl_->reserved_bytes(), usage.live);
    usage.cached = usage.reserved - usage.live;
    return usage;
}

void Allocator::reset_peak() const {
    impl_->counters->peak = impl_->live_bytes();
}

void Allocator::set_limit(std::optional<std::size_t> bytes) const noexcept {
    impl_->counters->limit = bytes.value_or(SIZE_MAX);
}

Result<> Allocator::set_cache_limit(std::optional<std::size_t> bytes) const {
    const auto scope = FERROCU_TRY(impl_->context->enter());
    const std::size_t old = impl_->counters->cache_limit.exchange(bytes.value_or(SIZE_MAX));
    Result<> applied = impl_->apply_cache_limit();
    if (!applied) {
        impl_->counters->cache_limit = old;
    }
    return applied;
}

Result<> Allocator::trim() const {
    const auto scope = FERROCU_TRY(impl_->context->enter());
    drain(Drain::now);
    FERROCU_TRY(impl_->trim());
    if (impl_->kind == MemoryKind::pinned) {
        drain(Drain::on_request);
    }
    return {};
}

void Allocator::track_sites(bool on) const noexcept {
    impl_->counters->keeps_sites = on;
}

std::vector<Allocation> Allocator::live_allocations() const {
    const std::scoped_lock lock(impl_->counters->sites_mutex);
    std::vector<Allocation> allocations;
    allocations.reserve(impl_->counters->sites.size());
    for (const auto& [block, allocation] : impl_->counters->sites) {
        allocations.push_back(allocation);
    }
    return allocations;
}

} // namespace ferrocu
