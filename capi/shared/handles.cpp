#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.context.detail;
import ferrocu.stream.detail;
import ferrocu.memory.impl;
import ferrocu.share.detail;
import ferrocu.capi;

namespace ferrocu::capi {
namespace {

using detail::api;
using detail::ContextRecord;
using detail::Region;

struct KeptBuffer {
    Region region;
    std::shared_ptr<void> owner;
};

const ContextRecord& context_behind(const KeptBuffer& buffer) {
    return *buffer.region.block->owner->context;
}

const ContextRecord& context_behind(const Stream& stream) {
    return detail::record_of(stream.context());
}

using ContextTest = detail::FunctionRef<bool(const ContextRecord&)>;

/// A map in parts that each have a lock, so that threads with different keys seldom meet. Keys that
/// differ only in their low `NearBits` share a part. Values are dropped outside the locks.
template <class Value, unsigned PartBits, unsigned NearBits>
class StripedMap {
public:
    void put(std::uint64_t key, Value value) {
        Part& part = part_of(key);
        const std::scoped_lock lock(part.lock);
        if (const auto [entry, is_new] = part.entries.try_emplace(key, std::move(value)); !is_new) {
            std::swap(entry->second, value); // NOLINT(bugprone-use-after-move): it was not moved
        }
    }

    [[nodiscard]] std::optional<Value> find(std::uint64_t key) {
        Part& part = part_of(key);
        const std::scoped_lock lock(part.lock);
        const auto found = part.entries.find(key);
        return found != part.entries.end() ? std::optional(found->second) : std::nullopt;
    }

    bool erase(std::uint64_t key) {
        Part& part = part_of(key);
        std::unique_lock lock(part.lock);
        const auto entry = part.entries.extract(key);
        lock.unlock();
        return !entry.empty();
    }

    void drop_if(ContextTest is_over) {
        for (Part& part : parts_) {
            Entries dropped;
            const std::scoped_lock lock(part.lock);
            for (auto next = part.entries.begin(); next != part.entries.end();) {
                if (const auto entry = next++; is_over(context_behind(entry->second))) {
                    dropped.insert(part.entries.extract(entry));
                }
            }
        }
    }

private:
    using Entries = std::map<std::uint64_t, Value>;

    struct alignas(64) Part {
        detail::SpinLock lock;
        Entries entries;
    };

    Part& part_of(std::uint64_t key) noexcept {
        // Fibonacci hashing, which spreads keys that are a power of two apart.
        return parts_[((key >> NearBits) * 0x9e3779b97f4a7c15U) >> (64U - PartBits)];
    }

    std::array<Part, std::size_t{1} << PartBits> parts_;
};

/// Threads beyond this many share their recent stream.
constexpr unsigned recent_stream_slots = 64;

struct HandleTable {
    /// By their handles.
    StripedMap<Stream, 10, 0> streams;
    /// By their first addresses. The pool gives each thread 256 KiB or more at a time.
    StripedMap<KeptBuffer, 10, 18> buffers;
    /// By thread, the last borrowed stream that it allocated on: borrowing takes a context's locks.
    StripedMap<Stream, 8, 0> recent;

    void drop_if(ContextTest is_over) {
        buffers.drop_if(is_over);
        streams.drop_if(is_over);
        recent.drop_if(is_over);
    }

    /// Callers destroy contexts without telling us, and the driver then reuses their handles and
    /// addresses.
    void drop_ended() {
        // This asks the driver about each context once, and not under the parts' locks.
        [[maybe_unused]] const auto ended =
            detail::find_contexts([](ContextRecord& each) { return !each.is_alive(); });
        drop_if([](const ContextRecord& context) { return context.is_known_to_have_ended(); });
        detail::drop_kept_of_ended_contexts();
    }
};

HandleTable& handles() {
    return detail::process_wide<HandleTable>();
}

/// What was found, unless its context has ended.
template <class Value>
std::optional<Value> if_alive(std::optional<Value> found) {
    if (found && !context_behind(*found).is_alive()) [[unlikely]] {
        found.reset();
        handles().drop_ended();
    }
    return found;
}

std::optional<KeptBuffer> kept_buffer_from(std::uint64_t start) {
    return if_alive(handles().buffers.find(start));
}

/// A module's variables share a block that has no address, so the index does not find them.
struct Variables {
    std::atomic<bool> has_any = false;
    detail::SpinLock lock;
    std::map<std::uint64_t, Region, std::greater<>> by_address;
};

/// The block is null if there is none.
Region variable_at(std::uint64_t address) {
    auto& [has_any, lock, by_address] = detail::process_wide<Variables>();
    if (!has_any.load(std::memory_order_relaxed)) [[likely]] {
        return {};
    }
    std::unique_lock held(lock);
    const auto below = by_address.lower_bound(address);
    const Region found = below != by_address.end() && address - below->first < below->second.bytes
                             ? below->second
                             : Region();
    held.unlock();
    return found.block != nullptr && found.block->owner->context->is_alive() ? found : Region();
}

/// As `any_buffer_at`, from the index that all threads share.
Region exposed_buffer_at(std::uint64_t address, detail::FoundRegions& found) {
    found.add_overlaps({address, 1, nullptr, 0, MemoryKind::device});
    const auto parts = found.with({});
    if (parts.empty()) {
        return {};
    }
    Region whole = parts.front();
    whole.address = whole.block->address;
    whole.bytes = whole.block->size;
    return whole;
}

/// The kept buffer that holds the address.
std::optional<KeptBuffer> kept_buffer_at(std::uint64_t address) {
    if (auto buffer = kept_buffer_from(address)) {
        return buffer;
    }
    detail::FoundRegions found;
    const Region whole = exposed_buffer_at(address, found);
    auto buffer = whole.block != nullptr ? kept_buffer_from(whole.address) : std::nullopt;
    return buffer && address - whole.address < buffer->region.bytes ? buffer : std::nullopt;
}

Result<Context> kept_context(ContextRecord& record) {
    // A new context may have the handles and addresses of one that has ended.
    if (!record.kept(detail::Kept::context)) {
        handles().drop_ended();
    }
    // A caller in C has the context's handle, and works through the driver too.
    if (!record.root->has_unknown_streams) {
        record.root->has_unknown_streams = true;
    }
    return detail::ContextAccess::keep_open(record);
}

std::uint64_t recent_stream_slot() noexcept {
    static std::atomic<unsigned> threads = 0;
    thread_local const unsigned slot = threads++ % recent_stream_slots;
    return slot;
}

void remember_stream(const Stream& stream) {
    // As with the contexts that are kept, so that a leak checker finds nothing.
    [[maybe_unused]] static const int registered = std::atexit([] {
        if (!detail::is_forked_child()) {
            handles().recent.drop_if([](const ContextRecord&) { return true; });
        }
    });
    handles().recent.put(recent_stream_slot(), stream);
}

/// Whether the handle, on this thread, means a stream that was borrowed earlier.
Result<bool> still_means(CUstream handle, const Stream& stream) {
    const detail::StreamTarget& target = detail::target_of(stream);
    const ContextRecord& context = context_behind(stream);
    if (target.stream != (handle != nullptr ? handle : CU_STREAM_LEGACY) || !context.is_alive()) {
        return false;
    }
    if (detail::is_special(handle)) {
        CUcontext current = nullptr;
        FERROCU_TRY(api().ctx_get_current(&current));
        if (current != nullptr ? current != context.handle
                               : !context.is_primary || context.device.ordinal() != 0) {
            return false;
        }
    }
    if (target.stream == CU_STREAM_LEGACY) {
        return true;
    }
    const auto scope =
        FERROCU_TRY(detail::ContextScope::enter(*target.context, detail::CaptureMode::unchanged));
    return target.stream_id && FERROCU_TRY(detail::read_stream_id(handle)) == target.stream_id;
}

/// One of ours, or this thread's recent one.
Result<std::optional<Stream>> known_stream(CUstream handle) {
    FERROCU_TRY(driver::load());
    if (auto kept = if_alive(handles().streams.find(address_of(handle)))) {
        return kept;
    }
    FERROCU_TRY(detail::check_thread());
    auto recent = handles().recent.find(recent_stream_slot());
    return recent && FERROCU_TRY(still_means(handle, *recent)) ? recent : std::nullopt;
}

Result<Stream> borrow_stream(CUstream handle) {
    ContextRecord& context = *FERROCU_TRY(detail::is_special(handle) ? detail::implied_context()
                                                                     : detail::identify(handle));
    // A green context may be current on another thread, and only its default stream needs it.
    const auto scope = FERROCU_TRY(detail::ContextScope::enter(
        detail::is_special(handle) ? context : *context.root, detail::CaptureMode::unchanged));
    FERROCU_TRY(kept_context(context));
    return Stream::borrow(handle);
}

bool is_in_a_buffer(const Region& region) {
    if (region.block != nullptr) {
        return true;
    }
    detail::FoundRegions found;
    found.add_overlaps(region);
    return !found.with({}).empty();
}

} // namespace

Result<Context> context_for(CUcontext handle) {
    return kept_context(*FERROCU_TRY(detail::identify(handle)));
}

Result<Stream> stream_for(CUstream handle) {
    const auto known = FERROCU_TRY(known_stream(handle));
    return known ? *known : borrow_stream(handle);
}

detail::StreamTarget by_driver_rules(const Stream& stream) {
    detail::StreamTarget target = detail::target_of(stream);
    target.host_rule = detail::HostRule::driver;
    return target;
}

Result<CopyTarget> copy_target_for(CUstream handle, const Region& from, const Region& to) {
    auto stream = FERROCU_TRY(known_stream(handle));
    if (!stream && !is_in_a_buffer(from) && !is_in_a_buffer(to)) {
        // With no current context, borrowing finds the one that the default stream means.
        if (const auto context = detail::identify(handle)) {
            return CopyTarget{{.context = detail::is_special(handle) ? *context : (*context)->root,
                               .stream = handle,
                               .host_rule = detail::HostRule::driver}};
        }
    }
    if (!stream) {
        stream = FERROCU_TRY(borrow_stream(handle));
    }
    return CopyTarget{by_driver_rules(*stream), std::move(stream)};
}

Result<Stream> home_stream_for(CUstream handle) {
    if (const auto known = FERROCU_TRY(known_stream(handle))) {
        return *known;
    }
    auto stream = FERROCU_TRY(borrow_stream(handle));
    // One that is being captured has no id to be known by.
    if (const auto& target = detail::target_of(stream);
        target.stream_id || target.stream == CU_STREAM_LEGACY) {
        remember_stream(stream);
    }
    return stream;
}

Result<std::optional<Stream>> existing_stream_for(CUstream handle) {
    if (auto known = FERROCU_TRY(known_stream(handle))) {
        return known;
    }
    if (detail::is_special(handle)) {
        CUcontext current = nullptr;
        FERROCU_TRY(api().ctx_get_current(&current));
        if (current == nullptr &&
            !FERROCU_TRY(detail::is_primary_open(FERROCU_TRY(Device::at(0))))) {
            return std::nullopt;
        }
    }
    return FERROCU_TRY(borrow_stream(handle));
}

CUstream keep(const Stream& stream) {
    handles().streams.put(address_of(stream.native()), stream);
    return stream.native();
}

bool drop_stream(CUstream handle) {
    return if_alive(handles().streams.find(address_of(handle))) &&
           handles().streams.erase(address_of(handle));
}

void* keep(const Region& memory, std::shared_ptr<void> buffer) {
    detail::expose(memory);
    handles().buffers.put(memory.address, {memory, std::move(buffer)});
    return reinterpret_cast<void*>(memory.address);
}

Region any_buffer_at(std::uint64_t address, detail::FoundRegions& found) {
    const auto kept = kept_buffer_at(address);
    const Region known = kept ? kept->region : variable_at(address);
    return known.block != nullptr ? known : exposed_buffer_at(address, found);
}

void keep_variable(const Region& variable) {
    auto& [has_any, lock, by_address] = detail::process_wide<Variables>();
    const std::scoped_lock held(lock);
    by_address[variable.address] = variable;
    has_any = true;
}

void forget_variable(const Region& variable) noexcept {
    auto& [has_any, lock, by_address] = detail::process_wide<Variables>();
    const std::scoped_lock held(lock);
    // Once its context has ended, another module's may have its address.
    if (const auto found = by_address.find(variable.address);
        found != by_address.end() && found->second.block == variable.block) {
        by_address.erase(found);
    }
    has_any = !by_address.empty();
}

/// All of a kept buffer, or the rest of another allocation. Pageable memory has no size.
Result<Region> RegionFinder::allocation_at(std::uint64_t address) {
    for (const Region& buffer : latest_) {
        if (address - buffer.address < buffer.bytes) {
            return buffer;
        }
    }
    FERROCU_TRY(driver::load());
    if (const auto buffer = kept_buffer_at(address)) {
        latest_ = {buffer->region, latest_[0]};
        return buffer->region;
    }
    if (const Region variable = variable_at(address); variable.block != nullptr) {
        return variable;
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

Result<> free_kept(CUstream handle, const void* pointer) {
    FERROCU_TRY(driver::load());
    const std::uint64_t address = address_of(pointer);
    const auto buffer = kept_buffer_from(address);
    if (!buffer) {
        detail::FoundRegions found;
        const Region whole = exposed_buffer_at(address, found);
        return fail(ErrorKind::invalid_argument, "free " + detail::format_address(address),
                    whole.block == nullptr ? "ferrocu.h did not allocate it, or it has been freed"
                    : kept_buffer_from(whole.address)
                        ? "it is not the start of its buffer"
                        : "ferrocu.h did not allocate it; drop its C++ buffer");
    }
    if (const auto stream = FERROCU_TRY(existing_stream_for(handle))) {
        FERROCU_TRY(detail::record_last_use(*stream, buffer->region));
    }
    handles().buffers.erase(address);
    return {};
}

void drop_kept(ContextRecord& context) {
    handles().drop_if([&](const ContextRecord& other) { return &other == &context; });
    context.drop_kept();
}

} // namespace ferrocu::capi
