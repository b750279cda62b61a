#include <ferrocu/try.hpp>

#include <cuda.h>

#include <cstdint>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.impl;

namespace ferrocu::detail {
namespace {

/// The allocators whose caches could make room for this one.
std::vector<std::shared_ptr<AllocatorImpl>> competitors_of(AllocatorImpl& allocator,
                                                           const CudaError& error) {
    // Others cannot help if it was the allocator's own limit, and not the driver, that refused.
    auto found = LiveObjects<AllocatorImpl>::find([&](const AllocatorImpl& other) {
        return error.code() != CUDA_SUCCESS && other.context->device == allocator.context->device &&
               (other.kind == MemoryKind::pinned) == (allocator.kind == MemoryKind::pinned);
    });
    found.insert(found.begin(), allocator.shared_from_this());
    return found;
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
    if (const std::size_t limit = allocator.counters->limit; limit != SIZE_MAX) {
        note += concat(", limit ", format_size(limit));
    }
    return {ErrorKind::out_of_memory, operation, concat("out of memory (", note, ")"),
            error.code()};
}

Result<> retry(AllocatorImpl& allocator, std::size_t bytes, CudaError error,
               const std::function<Result<>()>& attempt) {
    // Cheapest first. After waiting, the cache often fits the request without being given back.
    enum Step { trim, wait, trim_again };
    for (const Step step : {trim, wait, trim_again}) {
        if (error.kind() != ErrorKind::out_of_memory || !could_ever_fit(allocator, bytes)) {
            break;
        }
        for (const auto& competitor : competitors_of(allocator, error)) {
            if (step == wait) {
                competitor->wait_for_dropped();
            } else {
                // One that cannot trim leaves the next try to say what is wrong.
                [[maybe_unused]] const auto trimmed = competitor->trim();
            }
        }
        drain(step == trim ? Drain::now : Drain::waiting);
        auto result = attempt();
        if (result) {
            return {};
        }
        error = std::move(result.error());
    }
    return fail(explain(allocator, bytes, error));
}

[[gnu::noinline]] Result<Block*> allocate_again(AllocatorImpl& allocator, const Stream* stream,
                                                std::size_t bytes, const CudaError& error) {
    Block* block = nullptr;
    FERROCU_TRY(retry(allocator, bytes, error, [&]() -> Result<> {
        block = FERROCU_TRY(allocator.allocate(stream, bytes));
        return {};
    }));
    return block;
}

} // namespace

Result<> UsageCounters::reserve(std::size_t bytes, std::size_t granule) {
    const std::size_t most = round_up(std::min(limit.load(), 2 * largest_size), granule);
    for (std::size_t held = reserved; held + bytes <= most;) {
        if (reserved.compare_exchange_weak(held, held + bytes)) {
            return {};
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
    Result<Block*> block = allocator.allocate(stream, bytes);
    if (!block) [[unlikely]] {
        block = allocate_again(allocator, stream, bytes, block.error());
    }
    if (allocator.counters->keeps_sites.load(std::memory_order_relaxed) && block) [[unlikely]] {
        allocator.counters->keep_site(**block, bytes, site);
    }
    return block;
}

Result<> retry_when_full(AllocatorImpl& allocator, std::size_t bytes,
                         const std::function<Result<>()>& attempt) {
    auto result = attempt();
    return result ? result : retry(allocator, bytes, std::move(result.error()), attempt);
}

} // namespace ferrocu::detail
