module;

#include <cuda.h>

#include <cstdint>

/// What every allocator has in common.
export module ferrocu.memory:source;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import ferrocu.stream;
import :pointer;
import :block;

export extern "C++" namespace ferrocu {

/// One live buffer, and the line that made it.
struct Allocation {
    const void* address = nullptr;
    std::size_t bytes = 0;
    std::source_location site;
};

} // namespace ferrocu

export extern "C++" namespace ferrocu::detail {

/// An allocator's accounts.
struct Ledger {
    /// Signed, because a pool's threads report late and in any order.
    std::atomic<std::int64_t> live = 0;
    std::atomic<std::int64_t> peak = 0;
    std::atomic<std::size_t> reserved = 0;
    std::atomic<std::size_t> limit = SIZE_MAX;

    std::atomic<bool> keeps_sites = false;
    std::mutex sites_mutex;
    std::map<const Block*, Allocation> sites;

    inline void raise_peak(std::int64_t bytes) noexcept {
        std::int64_t known = peak.load(std::memory_order_relaxed);
        while (known < bytes && !peak.compare_exchange_weak(known, bytes)) {
        }
    }

    /// Counts `bytes` as reserved, unless that would pass the limit rounded up to `granule`.
    [[nodiscard]] Result<> reserve(std::size_t bytes, std::size_t granule = 1);

    void forget_site(const Block& block) noexcept;
};

/// The workings of an `Allocator`.
class Source : public std::enable_shared_from_this<Source> {
public:
    Source(std::shared_ptr<Core> hold, MemoryKind memory, std::shared_ptr<Ledger> accounts)
        : core(std::move(hold)), kind(memory), ledger(std::move(accounts)) {}
    Source(const Source&) = delete;
    Source& operator=(const Source&) = delete;
    virtual ~Source() = default;

    /// A cached block, if there is nothing more to allocating than taking it; otherwise null.
    [[nodiscard]] virtual Block* take_ready(const Timeline* /*home*/, std::size_t /*bytes*/) {
        return nullptr;
    }

    /// One try, with no waiting. `bytes` is not 0, and the stream may be null.
    [[nodiscard]] virtual Result<Block*> allocate(const Stream* stream, std::size_t bytes) = 0;

    /// Gives back to the driver what is cached and no longer in use.
    [[nodiscard]] virtual Result<> trim() { return {}; }

    /// Waits until the GPU is done with all dropped blocks.
    virtual void wait_for_dropped() {}

    /// Called when the last `Allocator` is gone. Live blocks keep the source until they are too.
    virtual void close() {}

    /// The live bytes that the ledger has not been told of.
    [[nodiscard]] virtual std::int64_t unreported_bytes() { return 0; }

    [[nodiscard]] virtual std::size_t reserved_bytes() { return ledger->reserved; }

    /// Fails unless the stream is null or in this source's context.
    [[nodiscard]] Result<> check_stream(const Stream* stream) const;

    /// The root context.
    const std::shared_ptr<Core> core;
    const MemoryKind kind;
    const std::shared_ptr<Ledger> ledger;
};

/// Allocates; if memory has run out, releases what it can, waits if it must, and tries again.
[[nodiscard]] Result<Block*> allocate(Source& source, const Stream* stream, std::size_t count,
                                      std::size_t element_size, const std::source_location& site);

/// Runs `attempt`, making room on the source's GPU between tries if it runs out of memory. The
/// error has the request and the accounts.
[[nodiscard]] Result<> with_room(Source& source, std::size_t bytes,
                                 const std::function<Result<>()>& attempt);

/// Makes a source's cache available when another runs out.
void enrol(const std::shared_ptr<Source>& source);

} // namespace ferrocu::detail
