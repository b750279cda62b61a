#include <ferrocu/try.hpp>

#include <cstring>

import ferrocu.stream.detail;
import ferrocu.transfer;
import ferrocu.array;
import ferrocu.array.growable;

namespace ferrocu::detail {
namespace {

/// From here up, rounding to 2 MiB pages wastes at most an eighth.
constexpr std::size_t least_mapped = 16 * mib;

/// Growing in place copies nothing, so headroom need only make the driver's calls rare.
constexpr std::size_t most_mapped_headroom = 256 * mib;

std::size_t capacity_of(const Block* block) noexcept {
    return block != nullptr ? block->size : 0;
}

bool is_on_host(const Growth& growth) noexcept {
    return growth.allocator.kind() != MemoryKind::device;
}

std::size_t with_headroom(const Growth& growth, std::size_t capacity, std::size_t needed) noexcept {
    const std::size_t most = growth.may_map ? capacity + most_mapped_headroom : largest_size;
    return std::max(needed,
                    static_cast<std::size_t>(std::min(static_cast<double>(capacity) * growth.factor,
                                                      static_cast<double>(most))));
}

Region part_of(const Growth& growth, Block& block, std::size_t offset, std::size_t bytes) noexcept {
    return {block.address + offset, bytes, &block, block.generation, growth.allocator.kind()};
}

/// The library's capture that the stream is in, or null.
std::shared_ptr<CaptureRecord> own_capture_of(const Stream& stream) {
    const auto scope = target_of(stream).enter();
    auto capture = scope ? CaptureRecord::of(target_of(stream).stream) : nullptr;
    return capture && capture->is_own() ? capture : nullptr;
}

/// A new block of `wanted` bytes, or if memory is short of `needed`.
Result<UniqueBlock> obtain(const Growth& growth, std::size_t needed, std::size_t wanted) {
    AllocatorImpl& allocator = AllocatorAccess::impl(growth.allocator);
    if (growth.may_map && wanted >= least_mapped) {
        if (UniqueBlock block(
                GrowableOwner::reserve(allocator, timeline_of(growth.stream), needed));
            block) {
            FERROCU_TRY(GrowableOwner::of(block.get())->grow(needed, wanted, growth.site));
            if (const auto capture = own_capture_of(growth.stream)) {
                capture->hold(*block, {});
            }
            return block;
        }
    }
    // The host's own reads and writes are in no stream's order, so its memory must be unused now.
    const Stream* home = is_on_host(growth) ? nullptr : &growth.stream;
    auto block = allocate(allocator, home, wanted, 1, growth.site);
    if (!block && wanted != needed && block.error().kind() == ErrorKind::out_of_memory) {
        block = allocate(allocator, home, needed, 1, growth.site);
    }
    UniqueBlock obtained(FERROCU_TRY(std::move(block)));
    // Its spare capacity is its own.
    if (allocator.is_guarded) {
        annotate(*obtained, obtained->size);
    }
    if (home == nullptr) {
        add_home(*obtained, timeline_of(growth.stream));
    }
    return obtained;
}

/// Orders the stream after the library's operations on the block that are queued elsewhere.
Result<> follow_uses(const Stream& stream, Block& block) {
    const auto scope = FERROCU_TRY(target_of(stream).enter());
    for (const Fence& use : unfinished_uses(block)) {
        FERROCU_TRY(timeline_of(stream).follow(*use.timeline, use.point));
    }
    return {};
}

/// Copies on the vector's stream. What the host can see is there when this returns.
Result<> copy_into(const Growth& growth, const Region& from, Block& block, std::size_t offset) {
    FERROCU_TRY(copy_bytes(&growth.stream, from, part_of(growth, block, offset, from.bytes), 1));
    return is_on_host(growth) ? wait_for_stream(growth.stream) : Result<>();
}

Result<> refuse_captured(const Growth& growth) {
    return refuse_capture(growth.stream, "copy", "a graph would copy its elements too late");
}

/// Waits until queued work has stopped writing a host range, as an upload of it would.
Result<> wait_to_read(const Stream& stream, const Region& host) {
    return submit(target_of(stream), std::array{host.as_source()},
                  [](Operation&) { return Result<>(); });
}

Result<> write(const Growth& growth, const Region& added, Block& block, std::size_t offset) {
    if (added.bytes == 0) {
        return {};
    }
    if (!is_on_host(growth)) {
        return copy_into(growth, added, block, offset);
    }
    // Queued work may still be reading elements that were cleared.
    FERROCU_TRY(wait_for(unfinished_uses(block)));
    const bool is_open_to_host = growth.allocator.kind() != MemoryKind::managed ||
                                 block.owner->context->root->has_concurrent_managed;
    if (added.kind == MemoryKind::pageable && is_open_to_host) {
        FERROCU_TRY(wait_to_read(growth.stream, added));
        std::memmove(reinterpret_cast<void*>(block.address + offset),
                     reinterpret_cast<const void*>(added.address), added.bytes);
        return {};
    }
    FERROCU_TRY(refuse_captured(growth));
    return copy_into(growth, added, block, offset);
}

void replace(const Growth& growth, Block*& block, Block* fresh) {
    const UniqueBlock old(std::exchange(block, fresh));
    // A graph would go on using the old memory, unless the move is part of that graph.
    if (old && old->holders != 1) {
        const auto capture = own_capture_of(growth.stream);
        old->is_revoked = !capture || old->holders != 2 || !capture->holds(*old);
    }
    if (fresh != nullptr) {
        fresh->is_unordered = growth.is_unordered;
    }
}

/// Puts the first `kept` bytes and then `added` in `fresh`, which takes the block's place.
Result<> move_into(const Growth& growth, UniqueBlock fresh, Block*& block, std::size_t kept,
                   const Region& added) {
    if (kept != 0) {
        FERROCU_TRY(refuse_captured(growth));
        FERROCU_TRY(follow_uses(growth.stream, *block));
        FERROCU_TRY(copy_into(growth, part_of(growth, *block, 0, kept), *fresh, 0));
        // Other streams did not ask for the move, so they are made to wait for it.
        fresh->inherited = is_on_host(growth) ? 0 : timeline_of(growth.stream).end_of_use(false);
    }
    FERROCU_TRY(write(growth, added, *fresh, kept));
    replace(growth, block, fresh.release());
    return {};
}

Result<> grow(const Growth& growth, Block*& block, std::size_t kept, std::size_t needed,
              std::size_t wanted, const Region& added) {
    if (GrowableOwner* mapped = GrowableOwner::of(block);
        mapped != nullptr && needed <= mapped->max_size()) {
        FERROCU_TRY(mapped->grow(needed, wanted, growth.site));
        return write(growth, added, *block, kept);
    }
    return move_into(growth, FERROCU_TRY(obtain(growth, needed, wanted)), block, kept, added);
}

/// A graph that holds the block may use all of it, and so may the user's own copies of host memory.
bool can_cut(const Growth& growth, const Block& block) noexcept {
    return block.holders == 1 && !is_on_host(growth) &&
           (GrowableOwner::of(&block) != nullptr || is_pooled(block));
}

/// The least that the block can have without moving, and still hold `bytes`.
std::size_t least_in_place(const Growth& growth, const Block& block, std::size_t bytes) noexcept {
    if (!can_cut(growth, block)) {
        return block.size;
    }
    const GrowableOwner* mapped = GrowableOwner::of(&block);
    return mapped != nullptr ? mapped->cut_for(bytes) : pooled_cut_for(block, bytes);
}

/// Waits for the block's users, ends its spans, and frees it from `size` on.
Result<> cut(Block& block, std::size_t size) {
    Timeline& home = *block.owner->home;
    FERROCU_TRY(home.wait(home.end_of_use(block.is_exposed)));
    FERROCU_TRY(wait_for(unfinished_uses(block)));
    ++block.generation;
    if (GrowableOwner* mapped = GrowableOwner::of(&block)) {
        return mapped->cut(size);
    }
    cut_pooled(block, size);
    return {};
}

Result<> shrink_block(const Growth& growth, Block*& block, std::size_t kept) {
    if (kept == 0) {
        replace(growth, block, nullptr);
        return {};
    }
    const std::size_t size = least_in_place(growth, *block, kept);
    // A move needs memory itself. But it does not wait, and it can free more than a cut.
    if (size >= 2 * kept || GrowableOwner::of(block) == nullptr || block->holders != 1) {
        auto fresh = obtain(growth, kept, kept);
        // Sizes are rounded up, so there may be nothing to gain.
        if (fresh && (*fresh)->size < block->size && (*fresh)->size <= size) {
            return move_into(growth, std::move(*fresh), block, kept, {});
        }
        if (!fresh &&
            (fresh.error().kind() != ErrorKind::out_of_memory || !can_cut(growth, *block))) {
            return fail(std::move(fresh.error()));
        }
    }
    return size == block->size ? Result<>() : cut(*block, size);
}

Result<> described(const char* change, std::size_t from, std::size_t to,
                   FunctionRef<Result<>()> work) {
    return guard_host_heap([&] {
        return work().map_error([&](const CudaError& error) {
            return error.during(
                concat(change, " a vector from ", format_size(from), " to ", format_size(to)));
        });
    });
}

} // namespace

Result<Growth> Growth::create(const Stream& stream, MemoryKind kind, const VectorOptions& options,
                              const std::source_location& site) {
    if (!std::isfinite(options.growth) || options.growth < 1) {
        return fail(ErrorKind::invalid_argument, "make a vector",
                    "the growth factor must be a number of at least 1");
    }
    const Allocator allocator = options.allocator
                                    ? *options.allocator
                                    : FERROCU_TRY(Allocator::standard(stream.context(), kind));
    FERROCU_TRY(impl_of(allocator, kind));
    return Growth{stream, allocator, options.growth,
                  kind == MemoryKind::device && !options.allocator, site};
}

Result<> Growth::reserve(Block*& block, std::size_t kept, std::size_t bytes, Fit fit) const {
    const std::size_t capacity = capacity_of(block);
    if (bytes <= capacity) {
        return {};
    }
    const std::size_t wanted = fit == Fit::exact ? bytes : with_headroom(*this, capacity, bytes);
    return described("grow", capacity, bytes,
                     [&] { return grow(*this, block, kept, bytes, wanted, {}); });
}

Result<> Growth::append(Block*& block, std::size_t kept, const Region& added) const {
    const std::size_t capacity = capacity_of(block);
    const std::size_t bytes = FERROCU_TRY(size_in_bytes(kept + added.bytes, 1));
    return described("grow", kept, bytes, [&]() -> Result<> {
        FERROCU_TRY(check_alive({&added, 1}));
        if (added.bytes == 0) {
            return {};
        }
        return bytes <= capacity
                   ? write(*this, added, *block, kept)
                   : grow(*this, block, kept, bytes, with_headroom(*this, capacity, bytes), added);
    });
}

Result<> Growth::shrink(Block*& block, std::size_t kept) const {
    const std::size_t capacity = capacity_of(block);
    return kept == capacity ? Result<>() : described("shrink", capacity, kept, [&] {
        return shrink_block(*this, block, kept);
    });
}

} // namespace ferrocu::detail
