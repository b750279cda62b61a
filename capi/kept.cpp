module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.capi;

import ferrocu.std;
import ferrocu;
import ferrocu.driver;

extern "C++" namespace ferrocu::capi {
namespace {

using detail::Identity;
using detail::Region;

struct KeptBuffer {
    Region region;
    std::shared_ptr<void> owner;

    [[nodiscard]] const Identity& context() const { return region.block->owner->core->identity(); }
};

const Identity& context_of(const Stream& stream) {
    return detail::core_of(stream.context())->identity();
}

struct Kept {
    /// Recursive because a lookup that meets a dead context sweeps.
    std::recursive_mutex mutex;
    std::map<const Identity*, Context> contexts;
    std::map<CUstream, Stream> streams;
    std::map<std::uint64_t, KeptBuffer> buffers;

    /// The pools go; what the caller did not give back is the caller's leak.
    void clear() { contexts.clear(); }

    void drop_if(const std::function<bool(const Identity&)>& is_over) {
        const std::scoped_lock lock(mutex);
        std::erase_if(buffers, [&](const auto& entry) { return is_over(entry.second.context()); });
        std::erase_if(streams,
                      [&](const auto& entry) { return is_over(context_of(entry.second)); });
        std::erase_if(contexts, [&](const auto& entry) { return is_over(*entry.first); });
    }

    /// Callers destroy contexts without telling us, and the driver then reuses their handles and
    /// addresses.
    void sweep() {
        drop_if([](const Identity& context) { return !context.is_alive(); });
    }

    /// The buffer that holds the address, or null. The mutex is held.
    [[nodiscard]] const KeptBuffer* buffer_at(std::uint64_t address) {
        const auto after = buffers.upper_bound(address);
        if (after == buffers.begin()) {
            return nullptr;
        }
        const KeptBuffer& buffer = std::prev(after)->second;
        if (address - buffer.region.address >= buffer.region.bytes) {
            return nullptr;
        }
        if (!buffer.context().is_alive()) {
            sweep();
            return nullptr;
        }
        return &buffer;
    }
};

Kept& kept() {
    return detail::cleared_at_exit<Kept>();
}

Result<Context> kept_context(Identity& identity) {
    const std::scoped_lock lock(kept().mutex);
    if (const auto found = kept().contexts.find(&identity); found != kept().contexts.end()) {
        return found->second;
    }
    kept().sweep();
    return kept()
        .contexts.emplace(&identity, FERROCU_TRY(Context::borrow(identity.handle)))
        .first->second;
}

std::optional<Stream> kept_stream(CUstream handle) {
    const std::scoped_lock lock(kept().mutex);
    const auto found = kept().streams.find(handle);
    if (found == kept().streams.end()) {
        return std::nullopt;
    }
    if (!context_of(found->second).is_alive()) {
        kept().sweep();
        return std::nullopt;
    }
    return found->second;
}

/// All of a kept buffer, or the rest of another allocation. Pageable memory has no size.
Result<Region> allocation_at(std::uint64_t address) {
    FERROCU_TRY(driver::load());
    {
        const std::scoped_lock lock(kept().mutex);
        if (const KeptBuffer* buffer = kept().buffer_at(address)) {
            return buffer->region;
        }
    }
    const auto found = FERROCU_TRY(detail::locate(address));
    return Region{address, found.room, nullptr, 0, found.kind};
}

} // namespace

Result<Context> context_for(CUcontext handle) {
    return kept_context(*FERROCU_TRY(detail::identify(handle)));
}

Result<Stream> stream_for(CUstream handle) {
    FERROCU_TRY(driver::load());
    if (auto stream = kept_stream(handle)) {
        return *stream;
    }
    const Place place = FERROCU_TRY(enter({.stream = &handle}));
    FERROCU_TRY(kept_context(*place.context));
    return Stream::borrow(handle);
}

CUstream keep(const Stream& stream) {
    const std::scoped_lock lock(kept().mutex);
    return kept().streams.insert_or_assign(stream.native(), stream).first->first;
}

bool drop_stream(CUstream handle) {
    const auto dropped_after_unlocking = kept_stream(handle);
    const std::scoped_lock lock(kept().mutex);
    return kept().streams.erase(handle) != 0;
}

void* keep(const Region& memory, std::shared_ptr<void> buffer) {
    if (memory.bytes != 0) {
        const std::scoped_lock lock(kept().mutex);
        kept().buffers.insert_or_assign(memory.address, KeptBuffer{memory, std::move(buffer)});
    }
    return reinterpret_cast<void*>(memory.address);
}

Result<Region> Finder::find(const void* pointer, std::size_t bytes, const char* name) {
    FERROCU_TRY(require(pointer, name));
    FERROCU_TRY(detail::size_in_bytes(bytes, 1));
    const std::uint64_t address = address_of(pointer);
    if (address - known_.address >= known_.bytes) {
        // A GPU's addresses come in whole huge pages, and pinned bytes can pass for pageable.
        const std::uint64_t page = address / detail::huge_page;
        if (pageable_pages_.contains(page)) {
            return Region{address, bytes};
        }
        known_ = FERROCU_TRY(allocation_at(address));
        if (known_.kind == MemoryKind::pageable) {
            pageable_pages_.insert(page);
        }
    }
    const std::size_t offset = address - known_.address;
    Region region = known_.part(offset, bytes);
    if (const std::size_t room = known_.bytes - offset; bytes > room) {
        if (region.block != nullptr) {
            return fail(ErrorKind::invalid_argument,
                        detail::concat("use ", bytes, " bytes of ", name),
                        detail::concat("its buffer ends after ", room));
        }
        region.kind = region.kind == MemoryKind::pinned ? MemoryKind::pageable : region.kind;
    }
    return region;
}

Result<> note_kept(CUstream handle, const void* pointer, Afterwards afterwards) {
    FERROCU_TRY(driver::load());
    const std::uint64_t address = address_of(pointer);
    std::unique_lock lock(kept().mutex);
    const KeptBuffer* found = kept().buffer_at(address);
    if (found == nullptr || (afterwards == Afterwards::free && found->region.address != address)) {
        return fail(ErrorKind::invalid_argument,
                    (afterwards == Afterwards::free ? "free " : "note a use of ") +
                        detail::format_address(address),
                    found != nullptr ? "it is not the start of its buffer"
                                     : "ferrocu.h did not allocate it, or it has been freed");
    }
    const KeptBuffer buffer = *found;
    lock.unlock();
    FERROCU_TRY(detail::in_stream_order(FERROCU_TRY(stream_for(handle)), {&buffer.region, 1},
                                        [](const detail::Lane&) { return Result<>(); }));
    if (afterwards == Afterwards::free) {
        const std::scoped_lock again(kept().mutex);
        kept().buffers.erase(address);
    }
    return {};
}

void drop_kept(const Identity& context) {
    kept().drop_if([&](const Identity& other) { return &other == &context; });
}

} // namespace ferrocu::capi
