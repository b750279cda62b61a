/// Taking back cached memory when the driver runs out.
export module ferrocu.tracking.caches;

export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::detail {

/// Memory that no buffer can come to use for as long as the lock is held.
struct IdleMemory {
    std::unique_lock<std::mutex> lock;
    std::vector<Region> regions;
};

/// Holds memory that no buffer needs. It is found through `LiveObjects`.
class MemoryCache {
public:
    MemoryCache(ContextRef root, MemoryKind memory) noexcept
        : context(std::move(root)), kind(memory) {}
    MemoryCache(const MemoryCache&) = delete;
    MemoryCache& operator=(const MemoryCache&) = delete;
    virtual ~MemoryCache() = default;

    /// Gives back to the driver what is cached and no longer in use.
    [[nodiscard]] virtual Result<> trim() { return {}; }

    /// Readies for reuse the dropped blocks that the GPU is done with.
    virtual void poll_dropped() {}

    /// Waits until the GPU is done with all dropped blocks.
    virtual void wait_for_dropped() {}

    /// Empty if another thread is at work in the cache.
    [[nodiscard]] virtual IdleMemory hold_idle() { return {}; }

    /// The root context.
    const ContextRef context;
    const MemoryKind kind;
    /// Other code may end its context. Asking the driver takes a good part of a pooled allocation's
    /// time, so it is asked only then.
    std::atomic<bool> is_in_borrowed_context = false;
};

/// Whether a cache's memory could cure that failure.
using CouldHelp = FunctionRef<bool(const MemoryCache&, const CudaError&)>;

/// For as long as the error is `out_of_memory` and there is more to do, makes room and runs
/// `attempt` again. It may wait for the GPU and run deferred releases, so the caller must hold no
/// lock of a timeline, a block or a pool.
[[nodiscard]] Result<> make_room_and_retry(CudaError error, CouldHelp could_help,
                                           FunctionRef<Result<>()> attempt);

/// The same, with the caches on one GPU. Null means that of the current context.
[[nodiscard]] Result<> make_room_and_retry(CudaError error, const Device* device,
                                           FunctionRef<Result<>()> attempt);

/// Runs a driver call that takes memory on the GPU, making room if it runs out.
template <class Attempt>
[[nodiscard]] Result<> retry_when_full(const Attempt& attempt, const Device* device = nullptr) {
    Result<> result = attempt();
    if (!result) [[unlikely]] {
        result = make_room_and_retry(std::move(result.error()), device, attempt);
    }
    return result;
}

/// The same, for a caller that wants the driver's code.
template <class Attempt>
[[nodiscard]] auto retry_raw_when_full(const Attempt& attempt) {
    auto code = attempt();
    const auto as_result = [&] { return code == decltype(code){} ? Result<>() : fail(code, ""); };
    if (Result<> first = as_result(); !first) {
        [[maybe_unused]] const auto same =
            make_room_and_retry(std::move(first.error()), nullptr, [&] {
                code = attempt();
                return as_result();
            });
    }
    return code;
}

} // namespace ferrocu::detail
} // extern "C++"
