#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver;
import ferrocu.context.detail;
import ferrocu.stream.detail;
import ferrocu.share.detail;
import ferrocu.capi;

namespace ferrocu::capi {
namespace {

using detail::ContextRecord;
using detail::Region;

struct KeptBuffer {
    Region region;
    std::shared_ptr<void> owner;

    [[nodiscard]] const ContextRecord& context() const { return *region.block->owner->context; }
};

const ContextRecord& context_of_stream(const Stream& stream) {
    return detail::record_of(stream.context());
}

struct HandleTable {
    /// Recursive because a lookup that meets an ended context drops its entries.
    std::recursive_mutex mutex;
    std::map<CUstream, Stream> streams;
    std::map<std::uint64_t, KeptBuffer> buffers;

    void drop_if(const std::function<bool(const ContextRecord&)>& is_over) {
        const std::scoped_lock lock(mutex);
        std::erase_if(buffers, [&](const auto& entry) { return is_over(entry.second.context()); });
        std::erase_if(streams,
                      [&](const auto& entry) { return is_over(context_of_stream(entry.second)); });
    }

    /// Callers destroy contexts without telling us, and the driver then reuses their handles and
    /// addresses.
    void drop_ended() {
        drop_if([](const ContextRecord& context) { return !context.is_alive(); });
        detail::drop_kept_of_ended_contexts();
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
            drop_ended();
            return nullptr;
        }
        return &buffer;
    }
};

HandleTable& handles() {
    return detail::process_wide<HandleTable>();
}

Result<Context> kept_context(ContextRecord& record) {
    // A new context may have the handles and addresses of one that has ended.
    if (!record.kept(detail::Kept::context)) {
        handles().drop_ended();
    }
    return detail::ContextAccess::keep_open(record);
}

std::optional<Stream> kept_stream(CUstream handle) {
    const std::scoped_lock lock(handles().mutex);
    const auto found = handles().streams.find(handle);
    if (found == handles().streams.end()) {
        return std::nullopt;
    }
    if (!context_of_stream(found->second).is_alive()) {
        handles().drop_ended();
        return std::nullopt;
    }
    return found->second;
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
    ContextRecord& context = *FERROCU_TRY(detail::is_special(handle) ? detail::implied_context()
                                                                     : detail::identify(handle));
    // A green context may be current on another thread, and only its default stream needs it.
    const auto scope = FERROCU_TRY(detail::ContextScope::enter(
        detail::is_special(handle) ? context : *context.root, detail::CaptureMode::unchanged));
    FERROCU_TRY(kept_context(context));
    return Stream::borrow(handle);
}

CUstream keep(const Stream& stream) {
    const std::scoped_lock lock(handles().mutex);
    return handles().streams.insert_or_assign(stream.native(), stream).first->first;
}

bool drop_stream(CUstream handle) {
    const auto dropped_after_unlocking = kept_stream(handle);
    const std::scoped_lock lock(handles().mutex);
    return handles().streams.erase(handle) != 0;
}

void* keep(const Region& memory, std::shared_ptr<void> buffer) {
    if (memory.bytes != 0) {
        detail::expose(memory);
        const std::scoped_lock lock(handles().mutex);
        handles().buffers.insert_or_assign(memory.address, KeptBuffer{memory, std::move(buffer)});
    }
    return reinterpret_cast<void*>(memory.address);
}

/// All of a kept buffer, or the rest of another allocation. Pageable memory has no size.
Result<Region> RegionFinder::allocation_at(std::uint64_t address) {
    for (const Region& buffer : latest_) {
        if (address - buffer.address < buffer.bytes) {
            return buffer;
        }
    }
    FERROCU_TRY(driver::load());
    if (const std::scoped_lock lock(handles().mutex);
        const KeptBuffer* buffer = handles().buffer_at(address)) {
        latest_ = {buffer->region, latest_[0]};
        return buffer->region;
    }
    // Pinned bytes may pass for pageable: a route looks again before it relies on that.
    const auto found = classifier.is_near_pageable(address)
                           ? detail::Location()
                           : FERROCU_TRY(classifier.locate(address));
    return Region{address, found.room, nullptr, 0, found.kind};
}

Result<Region> RegionFinder::find(const void* pointer, std::size_t bytes, const char* name) {
    FERROCU_TRY(require(pointer, name));
    FERROCU_TRY(detail::size_in_bytes(bytes, 1));
    const std::uint64_t address = address_of(pointer);
    const Region whole = FERROCU_TRY(allocation_at(address));
    const std::size_t offset = address - whole.address;
    Region region = whole.part(offset, bytes);
    if (const std::size_t room = whole.bytes - offset; bytes > room) {
        if (region.block != nullptr) {
            return fail(ErrorKind::invalid_argument,
                        detail::concat("use ", bytes, " bytes of ", name),
                        detail::concat("its buffer ends after ", room));
        }
        region.kind = region.kind == MemoryKind::pinned ? MemoryKind::pageable : region.kind;
    }
    return region;
}

Result<> record_kept_use(CUstream handle, const void* pointer, Afterwards afterwards) {
    FERROCU_TRY(driver::load());
    const std::uint64_t address = address_of(pointer);
    std::unique_lock lock(handles().mutex);
    const KeptBuffer* found = handles().buffer_at(address);
    if (found == nullptr || (afterwards == Afterwards::free && found->region.address != address)) {
        return fail(ErrorKind::invalid_argument,
                    (afterwards == Afterwards::free ? "free " : "note a use of ") +
                        detail::format_address(address),
                    found != nullptr ? "it is not the start of its buffer"
                                     : "ferrocu.h did not allocate it, or it has been freed");
    }
    const KeptBuffer buffer = *found;
    lock.unlock();
    const Stream stream = FERROCU_TRY(stream_for(handle));
    const bool frees = afterwards == Afterwards::free;
    FERROCU_TRY(detail::submit_use(
        stream,
        std::array{buffer.region.as(frees ? detail::Access::none : detail::Access::write)}));
    if (frees) {
        // That use comes after all the caller's work on the buffer's own stream.
        if (buffer.region.block->owner->home.get() == &detail::timeline_of(stream)) {
            detail::conceal(*buffer.region.block);
        }
        const std::scoped_lock again(handles().mutex);
        handles().buffers.erase(address);
    }
    return {};
}

void drop_kept(ContextRecord& context) {
    handles().drop_if([&](const ContextRecord& other) { return &other == &context; });
    context.drop_kept();
}

} // namespace ferrocu::capi
