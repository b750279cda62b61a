// Memory that passes between the library and other code.
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.raw;
import ferrocu.memory.impl;

namespace ferrocu::detail {
namespace {

struct AdoptedOwner final : SingleOwner {
    using SingleOwner::SingleOwner;

    /// The buffer, if `share_memory` made it. The block's lock guards this.
    std::weak_ptr<void> shared;
};

/// `is_whole` asks for the start of an allocation.
Result<> check_adoptable(const Region& region, bool is_whole) {
    const auto refuse = [&](const std::string& cause) {
        return fail(
            ErrorKind::invalid_argument,
            concat("adopt ", format_size(region.bytes), " at ", format_address(region.address)),
            cause);
    };
    const Location found = FERROCU_TRY(locate(region.address));
    if (found.kind != region.kind &&
        (found.kind != MemoryKind::managed || region.kind != MemoryKind::device)) {
        return refuse(concat("it is ", name_of(found.kind), " memory, not ", name_of(region.kind)));
    }
    if (found.room < region.bytes) {
        return refuse(concat("its allocation ends after ", found.room, " bytes"));
    }
    FoundRegions buffers;
    buffers.add_overlaps(region);
    // Work on two blocks is not ordered, so no bytes may be in both.
    if (!buffers.with({}).empty()) {
        return refuse("some of it is in one of ferrocu's buffers or tensors already");
    }
    CUdeviceptr start = region.address;
    if (auto attribute = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR; is_whole) {
        void* value = &start;
        FERROCU_TRY(api().pointer_get_attributes(1, &attribute, &value, region.address));
    }
    return start == region.address
               ? Result<>()
               : refuse(concat("its allocation starts at ", format_address(start)));
}

Release freeing_by_driver(const ContextRef& context, const Region& region) {
    if (region.kind == MemoryKind::pinned) {
        return {.context = context,
                .stalls = Stalls::on_process,
                .pinned_bytes = region.bytes,
                .run = [data = reinterpret_cast<void*>(region.address)] {
                    return api().mem_free_host(data);
                }};
    }
    return {.context = context, .stalls = Stalls::on_context, .run = [address = region.address] {
                return api().mem_free(address);
            }};
}

/// A release that fails is run again, and `free` must not be.
Result<> call_once(std::function<void()>& free) {
    const auto once = std::exchange(free, nullptr);
    return catch_as_error("free adopted memory", [&] {
        if (once) {
            once();
        }
        return Result<>();
    });
}

Release freeing_by(const ContextRef& context, std::function<void()> free) {
    return {.context = context,
            .outlives_context = true,
            .calls_user = true,
            .run = [free = std::move(free)]() mutable { return call_once(free); }};
}

/// Another owner of bytes that a buffer has already. It shares that buffer's block, which orders
/// the two.
struct Alias {
    FoundRegions held;
    std::shared_ptr<void> original;
    std::shared_ptr<Timeline> home;
    /// Empty until nothing more can fail, so that a failure leaves the memory the caller's.
    std::function<void()> free;
    bool has_waited = false;

    /// The first run adds the work to wait for, and the second frees.
    Result<> release(Release& job) {
        if (!has_waited) {
            std::vector<Fence> fences{{home, home->end_of_use(true)}};
            for (const Region& part : held.with({})) {
                find_uses(*part.block, [](const Footprint& use) { return use.latest(); }, fences);
            }
            job.after = std::move(fences);
            has_waited = true;
            return {};
        }
        return call_once(free);
    }
};

Region only_part(FoundRegions& found, const Region& untracked) {
    const auto parts = found.with({});
    return parts.size() != 1 || parts[0].bytes != untracked.bytes
               ? Region()
               : Region{untracked.address, untracked.bytes, parts[0].block,
                        parts[0].block->generation, untracked.kind};
}

} // namespace

Result<Block*> adopt_block(const Stream* stream, MemoryKind kind, void* pointer, std::size_t count,
                           std::size_t element_size, std::function<void()> free) {
    const std::size_t bytes = FERROCU_TRY(size_in_bytes(count, element_size));
    if (stream != nullptr && !free) {
        return fail(ErrorKind::invalid_argument, "adopt memory",
                    "the function that frees it is empty");
    }
    if (pointer == nullptr && bytes == 0 && stream == nullptr) {
        return nullptr;
    }
    FERROCU_TRY(driver::load());
    const Region region{reinterpret_cast<std::uintptr_t>(pointer), bytes, nullptr, 0, kind};
    FERROCU_TRY(check_adoptable(region, stream == nullptr));
    const ContextRef context = FERROCU_TRY(context_of(region));
    Release frees = stream != nullptr ? freeing_by(context, std::move(free))
                                      : freeing_by_driver(context, region);
    // Held back until nothing more can fail, so that a failure leaves the memory the caller's.
    auto run = std::exchange(frees.run, nullptr);
    auto& owner = *new AdoptedOwner(std::move(frees), region.address, bytes);
    UniqueBlock block(&owner.block);
    owner.is_plain = stream == nullptr && kind != MemoryKind::pinned;
    if (stream != nullptr) {
        // The work that is queued there may still be using the memory.
        owner.home = timeline_of(*stream).shared_from_this();
        FERROCU_TRY(submit_use(*stream, std::array{Region{region.address, bytes, block.get(),
                                                          block->generation, kind}}));
    }
    owner.job.run = std::move(run);
    expose_block(*block, block->generation);
    return block.release();
}

Result<SharedBytes> share_memory(const Stream& stream, void* pointer, std::size_t bytes,
                                 std::function<void()> free) {
    const Region untracked{reinterpret_cast<std::uintptr_t>(pointer), bytes, nullptr, 0,
                           MemoryKind::device};
    const auto alias = std::make_shared<Alias>();
    if (bytes != 0) {
        alias->held.add_overlaps(untracked);
    }
    const Region known = only_part(alias->held, untracked);
    if (bytes != 0 && known.block == nullptr) {
        const auto buffer = std::make_shared<DeviceBuffer<std::byte>>();
        *buffer = FERROCU_TRY(DeviceBuffer<std::byte>::adopt(
            stream, static_cast<std::byte*>(pointer), bytes, std::move(free)));
        const Region region = region_of(*buffer);
        const std::scoped_lock lock(region.block->lock);
        static_cast<AdoptedOwner*>(region.block->owner)->shared = buffer;
        return SharedBytes{region, buffer};
    }
    if (const auto* first =
            bytes != 0 ? dynamic_cast<AdoptedOwner*>(known.block->owner) : nullptr) {
        const std::scoped_lock lock(known.block->lock);
        alias->original = first->shared.lock();
    }
    alias->home = timeline_of(stream).shared_from_this();
    const auto ending = std::make_shared<ReleaseOnDrop>(
        Release{.context = alias->home->context(), .outlives_context = true, .calls_user = true});
    ending->job().run = [alias, job = &ending->job()] { return alias->release(*job); };
    if (bytes != 0) {
        FERROCU_TRY(submit_use(stream, std::array{known}));
    }
    alias->free = std::move(free);
    return SharedBytes{known, std::shared_ptr<DeviceBuffer<std::byte>>(ending, nullptr)};
}

Result<> disown_block(Block& block) {
    if (!block.owner->is_plain || block.holders != 1) {
        return fail(ErrorKind::invalid_argument, "release a buffer",
                    block.owner->is_plain
                        ? "a graph or a dma-buf holds it"
                        : "cuMemFree could not free its memory; allocate it with a Context in "
                          "place of a Stream, or from Allocator::plain");
    }
    FERROCU_TRY(wait_for(unfinished_uses(block)));
    static_cast<SingleOwner*>(block.owner)->job.run = nullptr;
    return {};
}

Region own_region_at(const Region& untracked) {
    FoundRegions found;
    found.add_overlaps(untracked);
    return only_part(found, untracked);
}

Result<> lend_regions(const Stream& stream, std::span<const Region> regions) {
    Timeline& timeline = timeline_of(stream);
    FERROCU_TRY(submit(target_of(stream), regions, [](Operation&) { return Result<>(); }));
    timeline.expose();
    for (const Region& region : regions) {
        if (region.block != nullptr) {
            expose(region);
            add_home(*region.block, timeline);
        }
    }
    return {};
}

Result<> wait_for_inherited(const Block& block) {
    const auto& home = block.owner->home;
    return home ? wait_for(std::array{Fence{home, block.inherited}}) : Result<>();
}

Result<> record_last_use(const Stream& stream, const Region& buffer) {
    const Timeline& timeline = timeline_of(stream);
    const bool is_home = buffer.block->owner->home.get() == &timeline;
    // Dropping a buffer covers all the work on its own stream, unless that is borrowed.
    if (!is_home || !timeline.is_lazy()) {
        FERROCU_TRY(submit_use(stream, std::array{buffer.as(Access::none)}));
    }
    if (is_home) {
        conceal(*buffer.block);
    }
    return {};
}

Result<void*> allocate_pointer(const Stream& stream, const Allocator* allocator, std::size_t bytes,
                               bool waits) {
    UniqueBlock block(FERROCU_TRY(allocate_block(&stream, nullptr, allocator, MemoryKind::device,
                                                 bytes, 1, std::source_location::current())));
    if (!block) {
        return nullptr;
    }
    if (waits) {
        FERROCU_TRY(wait_for_inherited(*block));
    }
    expose_block(*block, block->generation);
    return reinterpret_cast<void*>(block.release()->address);
}

Result<> free_pointer(const Stream& stream, void* pointer) {
    if (pointer == nullptr || should_leak()) {
        return {};
    }
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    const Region buffer = own_region_at({address, 1, nullptr, 0, MemoryKind::device});
    if (buffer.block == nullptr || buffer.block->address != address) {
        return fail(ErrorKind::invalid_argument, "free " + format_address(address),
                    "ferrocu did not allocate it, or it has been freed");
    }
    FERROCU_TRY(record_last_use(stream, buffer));
    // The caller has put all other work on it before that, its home stream's too.
    conceal(*buffer.block);
    drop(*buffer.block);
    return {};
}

} // namespace ferrocu::detail
