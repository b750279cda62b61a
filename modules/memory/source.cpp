module;

#include <ferrocu/try.hpp>

#include <cuda.h>

#include <cstdint>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;

extern "C++" namespace ferrocu::detail {
namespace {

std::mutex registry_mutex;

std::vector<std::weak_ptr<Source>>& registry() {
    static auto& sources = *new std::vector<std::weak_ptr<Source>>;
    return sources;
}

/// The sources whose caches could make room for this one.
std::vector<std::shared_ptr<Source>> rivals_of(Source& source, const CudaError& error) {
    std::vector<std::shared_ptr<Source>> found{source.shared_from_this()};
    // Others cannot help if it was the source's own limit, and not the driver, that refused.
    if (error.code() != CUDA_SUCCESS) {
        const std::scoped_lock lock(registry_mutex);
        for (const auto& known : registry()) {
            found.push_back(known.lock());
        }
    }
    std::erase_if(found, [&](const std::shared_ptr<Source>& other) {
        return !other ||
               (other->kind == MemoryKind::pinned) != (source.kind == MemoryKind::pinned) ||
               other->core->identity().device != source.core->identity().device;
    });
    return found;
}

bool could_ever_fit(const Source& source, std::size_t bytes) {
    // A pool rounds its limit up.
    return bytes - std::min(bytes, huge_page) < source.ledger->limit &&
           (source.kind != MemoryKind::device ||
            bytes <= source.core->identity().device.properties().total_memory);
}

CudaError explain(Source& source, std::size_t bytes, const CudaError& error) {
    const Device device = source.core->identity().device;
    const std::string operation =
        concat("allocate ", format_size(bytes),
               source.kind == MemoryKind::device ? concat(" on GPU ", device.ordinal())
                                                 : concat(" of ", name_of(source.kind), " memory"));
    if (error.kind() != ErrorKind::out_of_memory) {
        return error.during(operation);
    }
    const auto live = static_cast<std::size_t>(
        std::max<std::int64_t>(0, source.ledger->live + source.unreported_bytes()));
    std::string note =
        concat(format_size(live), " live, ",
               format_size(std::max(source.reserved_bytes(), live) - live), " cached");
    if (source.kind != MemoryKind::pinned) {
        const auto entered = source.core->enter();
        if (const auto free = device.free_memory()) {
            note += concat(", ", format_size(*free), " free");
        }
    }
    if (const std::size_t limit = source.ledger->limit; limit != SIZE_MAX) {
        note += concat(", limit ", format_size(limit));
    }
    return {ErrorKind::out_of_memory, operation, concat("out of memory (", note, ")"),
            error.code()};
}

Result<> retry(Source& source, std::size_t bytes, CudaError error,
               const std::function<Result<>()>& attempt) {
    // Cheapest first. After waiting, the cache often fits the request without being given back.
    enum Step { trim, wait, trim_again };
    for (const Step step : {trim, wait, trim_again}) {
        if (error.kind() != ErrorKind::out_of_memory || !could_ever_fit(source, bytes)) {
            break;
        }
        for (const auto& rival : rivals_of(source, error)) {
            if (step == wait) {
                rival->wait_for_dropped();
            } else {
                // One that cannot trim leaves the next try to say what is wrong.
                [[maybe_unused]] const auto trimmed = rival->trim();
            }
        }
        drain(step == trim ? Drain::now : Drain::waiting);
        auto result = attempt();
        if (result) {
            return {};
        }
        error = std::move(result.error());
    }
    return fail(explain(source, bytes, error));
}

[[gnu::noinline]] Result<Block*> allocate_again(Source& source, const Stream* stream,
                                                std::size_t bytes, const CudaError& error) {
    Block* block = nullptr;
    FERROCU_TRY(retry(source, bytes, error, [&]() -> Result<> {
        block = FERROCU_TRY(source.allocate(stream, bytes));
        return {};
    }));
    return block;
}

[[gnu::noinline]] void keep_site(Ledger& ledger, Block& block, std::size_t bytes,
                                 const std::source_location& site) {
    const std::scoped_lock lock(ledger.sites_mutex);
    ledger.sites[&block] = {reinterpret_cast<const void*>(block.address), bytes, site};
    block.is_watched = true;
}

} // namespace

Result<> Ledger::reserve(std::size_t bytes, std::size_t granule) {
    const std::size_t most = round_up(std::min(limit.load(), 2 * largest_size), granule);
    for (std::size_t held = reserved; held + bytes <= most;) {
        if (reserved.compare_exchange_weak(held, held + bytes)) {
            return {};
        }
    }
    return fail(ErrorKind::out_of_memory, "allocate", "the limit is reached");
}

void Ledger::forget_site(const Block& block) noexcept {
    const std::scoped_lock lock(sites_mutex);
    sites.erase(&block);
}

Result<> Source::check_stream(const Stream* stream) const {
    if (stream != nullptr && &timeline_of(*stream).core()->identity() != &core->identity()) {
        return fail(ErrorKind::invalid_argument, "allocate",
                    "the stream belongs to another context than the allocator");
    }
    return {};
}

Result<Block*> allocate(Source& source, const Stream* stream, std::size_t count,
                        std::size_t element_size, const std::source_location& site) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, element_size, &bytes) || bytes > largest_size) [[unlikely]] {
        return fail(size_in_bytes(count, element_size).error());
    }
    if (bytes == 0) [[unlikely]] {
        return nullptr;
    }
    if (is_forked_child()) [[unlikely]] {
        return fail(driver::load().error().during("allocate"));
    }
    Result<Block*> block = source.allocate(stream, bytes);
    if (!block) [[unlikely]] {
        block = allocate_again(source, stream, bytes, block.error());
    }
    if (source.ledger->keeps_sites.load(std::memory_order_relaxed) && block) [[unlikely]] {
        keep_site(*source.ledger, **block, bytes, site);
    }
    return block;
}

Result<> with_room(Source& source, std::size_t bytes, const std::function<Result<>()>& attempt) {
    auto result = attempt();
    return result ? result : retry(source, bytes, std::move(result.error()), attempt);
}

void enrol(const std::shared_ptr<Source>& source) {
    const std::scoped_lock lock(registry_mutex);
    std::erase_if(registry(), [](const auto& known) { return known.expired(); });
    registry().push_back(source);
}

} // namespace ferrocu::detail
