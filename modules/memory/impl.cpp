#include <ferrocu/try.hpp>

#include <cuda.h>

#include <cstdint>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.impl;

namespace ferrocu::detail {
namespace {

/// A host that runs out of memory kills the process, so what it holds for no buffer has a cap.
constexpr std::size_t most_idle_on_host = gib;

Result<std::size_t> read_cache_limit() {
    const std::string text = setting("FERROCU_CACHE_LIMIT");
    if (text.empty()) {
        return SIZE_MAX;
    }
    const auto bytes = parse_size(text);
    if (!bytes) {
        return fail(ErrorKind::invalid_setting, "read FERROCU_CACHE_LIMIT",
                    concat(quote(text), " is no size; ", bytes.error()));
    }
    return *bytes;
}

bool could_ever_fit(const AllocatorImpl& allocator, std::size_t bytes) {
    // A pool rounds its limit up.
    return bytes - std::min(bytes, huge_page) < allocator.counters->limit &&
           (allocator.kind != MemoryKind::device ||
            bytes <= allocator.context->device.properties().total_memory);
}

CudaError explain(AllocatorImpl& allocator, std::size_t bytes, const CudaError& error) {
    const Device device = allocator.context->device;
    const std::string operation = concat("allocate ", format_size(bytes),
                                         allocator.kind == MemoryKind::device
                                             ? concat(" on GPU ", device.ordinal())
                                             : concat(" of ", name_of(allocator.kind), " memory"));
    if (error.kind() != ErrorKind::out_of_memory) {
        return error.during(operation);
    }
    const auto live = static_cast<std::size_t>(allocator.live_bytes());
    std::string note =
        concat(format_size(live), " live, ",
               format_size(std::max(allocator.reserved_bytes(), live) - live), " cached");
    if (allocator.kind != MemoryKind::pinned) {
        const auto scope = allocator.context->enter();
        if (const auto free = device.free_memory()) {
            note += concat(", ", format_size(*free), " free");
        }
    }
    if (allocator.kind == MemoryKind::pinned) {
        note += concat(", ", format_size(available_host_memory()), " available on the host");
    }
    if (const std::size_t limit = allocator.counters->limit; limit != SIZE_MAX) {
        note += concat(", limit ", format_size(limit));
    }
    return {ErrorKind::out_of_memory, operation, concat("out of memory (", note, ")"),
            error.code()};
}

Result<> retry(AllocatorImpl& allocator, std::size_t bytes, const CudaError& error,
               FunctionRef<Result<>()> attempt) {
    const auto could_help = [&](const MemoryCache& other, const CudaError& latest) {
        // Others cannot if it was the allocator's own limit, and not the driver, that refused.
        return &other == &allocator ||
               (latest.code() != CUDA_SUCCESS &&
                (allocator.kind == MemoryKind::pinned
                     ? other.kind == MemoryKind::pinned
                     : other.kind != MemoryKind::pinned &&
                           other.context->device == allocator.context->device));
    };
    const Result<> result = could_ever_fit(allocator, bytes)
                                ? make_room_and_retry(error, could_help, attempt)
                                : fail(error);
    return result ? result : fail(explain(allocator, bytes, result.error()));
}

[[gnu::noinline]] Result<Block*> allocate_again(AllocatorImpl& allocator, const Stream* stream,
                                                std::size_t bytes, const CudaError& error) {
    // Making room may take a wait for the whole context, which would invalidate a capture.
    const bool is_captured = stream != nullptr && stream->is_capturing().value_or(false);
    const bool was_captured = is_captured && timeline_of(*stream).set_captured(true);
    const auto restore = gsl::finally([&] {
        if (is_captured) {
            timeline_of(*stream).set_captured(was_captured);
        }
    });
    Block* block = nullptr;
    FERROCU_TRY(retry(allocator, bytes, error, [&]() -> Result<> {
        block = FERROCU_TRY(allocator.allocate(stream, bytes));
        return {};
    }));
    return block;
}

/// One more byte keeps the next buffer from starting where this one ends. It does without that
/// where the pool's limit has no room for it.
[[gnu::noinline]] Result<Block*> allocate_guarded(AllocatorImpl& allocator, const Stream* stream,
                                                  std::size_t bytes) {
    Result<Block*> block = allocator.allocate(stream, bytes + 1);
    return block || block.error().code() != CUDA_SUCCESS ? block
                                                         : allocator.allocate(stream, bytes);
}

Result<Block*> allocate_new(AllocatorImpl& allocator, const Stream* stream, std::size_t bytes) {
    Result<Block*> block = allocator.is_guarded ? allocate_guarded(allocator, stream, bytes)
                                                : allocator.allocate(stream, bytes);
    if (!block) [[unlikely]] {
        block = allocate_again(allocator, stream, bytes, block.error());
    }
    if (block && stream != nullptr) {
        mark_inherited(*stream, **block);
    }
    return block;
}

/// The work that is being captured may use the memory by its address alone, so the graph holds it.
[[gnu::noinline]] Result<Block*> allocate_in_capture(AllocatorImpl& allocator, const Stream* stream,
                                                     std::size_t bytes,
                                                     const std::source_location& site) {
    if (stream == nullptr) {
        UniqueBlock block(FERROCU_TRY(allocate_new(allocator, stream, bytes)));
        if (CaptureRecord* capture = CaptureRecord::of_this_thread()) {
            capture->hold(*block, {});
        }
        return block.release();
    }
    const StreamTarget& target = target_of(*stream);
    const auto scope = FERROCU_TRY(target.enter());
    const auto capture = CaptureRecord::of(target.stream);
    if (!capture || !capture->is_own()) {
        return allocate_new(allocator, stream, bytes);
    }
    const CaptureRecord::Source source{target.stream, &allocator, site.file_name(), site.line()};
    if (Block* reused = FERROCU_TRY(capture->reuse(source, bytes))) {
        return reused;
    }
    UniqueBlock block(FERROCU_TRY(allocate_new(allocator, stream, bytes)));
    capture->hold(*block, source);
    return block.release();
}

} // namespace

CudaError host_heap_exhausted() noexcept {
    try {
        return {ErrorKind::out_of_memory, "allocate", "out of memory on the host"};
    } catch (const std::bad_alloc&) {
        // Short enough to fit inside a std::string.
        return {ErrorKind::out_of_memory, "host", "no memory"};
    }
}

Result<std::size_t> default_cache_limit(MemoryKind kind) {
    struct Setting {
        Result<std::size_t> bytes = read_cache_limit();
    };
    return kind == MemoryKind::device ? process_wide<Setting>().bytes : most_idle_on_host;
}

std::atomic<std::size_t> dropped_pooled_pinned = 0;

bool has_too_much_dropped() noexcept {
    return dropped_pooled_pinned + deferred_pinned_bytes() >= most_dropped_pinned;
}

void limit_dropped_host_memory() {
    for (const bool may_wait : {false, true}) {
        if (!has_too_much_dropped()) {
            return;
        }
        for (const auto& cache : LiveObjects<MemoryCache>::find(
                 [](const MemoryCache& each) { return each.kind == MemoryKind::pinned; })) {
            if (may_wait) {
                cache->wait_for_dropped();
            }
            cache->poll_dropped();
        }
        // Unpinning waits for every stream in the process, so it is the last resort.
        drain(may_wait && has_too_much_dropped() ? Drain::waiting : Drain::on_request);
    }
}

bool UsageCounters::is_over_cache_limit() noexcept {
    const std::size_t most = cache_limit.load(std::memory_order_relaxed);
    if (most == SIZE_MAX) {
        return false;
    }
    const std::size_t now = cached();
    if (now < untrimmable) {
        untrimmable = now;
    }
    return now > most && now >= untrimmable + huge_page;
}

void mark_inherited(const Stream& stream, const Block& block) noexcept {
    Timeline& home = timeline_of(stream);
    if (home.lacks_mark(block.inherited)) [[unlikely]] {
        // Without the mark, another stream that uses the block waits for the whole context.
        const auto scope = target_of(stream).enter();
        if (!scope) {
            return;
        }
        if (is_capturing(home.stream()).value_or(true)) {
            home.note_capture();
        } else {
            [[maybe_unused]] const Point marked = home.record_use();
        }
    }
}

Result<Charge> UsageCounters::reserve(std::size_t bytes, std::size_t granule) {
    const std::size_t most = round_up(std::min(limit.load(), 2 * largest_size), granule);
    for (std::size_t held = reserved; held + bytes <= most;) {
        if (reserved.compare_exchange_weak(held, held + bytes)) {
            return Charge(reserved, bytes);
        }
    }
    return fail(ErrorKind::out_of_memory, "allocate", "the limit is reached");
}

void UsageCounters::keep_site(Block& block, std::size_t bytes, const std::source_location& site) {
    const std::scoped_lock lock(sites_mutex);
    sites[&block] = {reinterpret_cast<const void*>(block.address), bytes, site};
    block.is_watched = true;
}

void UsageCounters::forget_site(const Block& block) noexcept {
    const std::scoped_lock lock(sites_mutex);
    sites.erase(&block);
}

Result<> AllocatorImpl::check_stream(const Stream* stream) const {
    if (stream != nullptr && timeline_of(*stream).context()->id != context->id) {
        return fail(ErrorKind::invalid_argument, "allocate",
                    "the stream belongs to another context than the allocator");
    }
    return {};
}

Result<Block*> allocate(AllocatorImpl& allocator, const Stream* stream, std::size_t count,
                        std::size_t element_size, const std::source_location& site) {
    const std::size_t bytes = FERROCU_TRY(size_in_bytes(count, element_size));
    if (bytes == 0) [[unlikely]] {
        return nullptr;
    }
    if (is_forked_child()) [[unlikely]] {
        return fail(driver::load().error().during("allocate"));
    }
    const bool is_guarded = allocator.is_guarded && FERROCU_TRY(has_guards());
    const bool may_share = own_capture_count.load(std::memory_order_relaxed) != 0;
    Result<Block*> block = may_share ? allocate_in_capture(allocator, stream, bytes, site)
                                     : allocate_new(allocator, stream, bytes);
    const bool keeps_site = allocator.counters->keeps_sites.load(std::memory_order_relaxed);
    if ((keeps_site || is_guarded) && block) [[unlikely]] {
        UniqueBlock owned(*block);
        if (keeps_site) {
            allocator.counters->keep_site(*owned, bytes, site);
        }
        if (is_guarded) {
            // A capture's temporaries of several sizes share one block.
            annotate(*owned, may_share ? owned->size : bytes);
        }
        return owned.release();
    }
    return block;
}

Result<> retry_when_full(AllocatorImpl& allocator, std::size_t bytes,
                         FunctionRef<Result<>()> attempt) {
    auto result = attempt();
    return result ? result : retry(allocator, bytes, result.error(), attempt);
}

} // namespace ferrocu::detail
