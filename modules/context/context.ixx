module;

#include <cuda.h>

/// Contexts, and slices of a GPU's SMs.
export module ferrocu.context;

export import :identity;
export import :waiting;
export import :core;
export import :timeline;
export import :deferred;
export import :partition;
import ferrocu.std;
import ferrocu.error;
import ferrocu.device;

export extern "C++" namespace ferrocu::detail {

struct ContextAccess;

/// What later modules keep in a context. It is made on first use and dropped with the context.
enum class Slot { streams, pooled_memory, plain_memory, pinned_memory, managed_memory, count };

struct ContextState {
    std::shared_ptr<Core> core;
    /// The primary context's state, if this context is green.
    std::shared_ptr<ContextState> parent;
    unsigned sm_count = 0;

    std::mutex mutex;
    std::array<std::shared_ptr<void>, static_cast<std::size_t>(Slot::count)> owned;
    std::array<std::atomic<void*>, static_cast<std::size_t>(Slot::count)> slots{};

    [[nodiscard]] inline ContextState& root() noexcept { return parent ? *parent : *this; }

    /// What is in the slot, or null.
    template <class T>
    [[nodiscard]] T* find(Slot slot) const noexcept {
        return static_cast<T*>(
            slots[static_cast<std::size_t>(slot)].load(std::memory_order_acquire));
    }

    /// What is in the slot, from `make` if it was empty.
    template <class T, class Make>
    [[nodiscard]] T& get(Slot slot, const Make& make) {
        const auto index = static_cast<std::size_t>(slot);
        if (find<T>(slot) == nullptr) [[unlikely]] {
            const std::scoped_lock lock(mutex);
            if (!owned[index]) {
                owned[index] = make();
                slots[index] = owned[index].get();
            }
        }
        return *find<T>(slot);
    }
};

} // namespace ferrocu::detail

export extern "C++" namespace ferrocu {

/// How a thread passes the time while it waits for the GPU.
enum class Scheduling { automatic, spin, yield, sleep };

struct ContextOptions {
    Scheduling scheduling = Scheduling::automatic;
};

/// The priorities that a stream can have. The smaller number is the more urgent.
struct PriorityRange {
    int least_urgent = 0;
    int most_urgent = 0;
};

/// Keeps a context current on this thread, then puts back the one before. Drop it on that thread.
class [[nodiscard]] ContextGuard {
private:
    friend class Context;

    ContextGuard(std::shared_ptr<detail::Core> core, detail::Entered entered) noexcept
        : core_(std::move(core)), entered_(std::move(entered)) {}

    std::shared_ptr<detail::Core> core_;
    detail::Entered entered_;
};

/// A GPU, or some of its SMs, opened for use. Copies share it, and whatever is made in it keeps
/// it open. It need not be current: each operation enters it and leaves the thread as it was.
class Context {
public:
    /// The context that the runtime API also uses. Choose this unless you need isolation.
    [[nodiscard]] static Result<Context> primary(const Device& device);

    /// A new context with memory of its own.
    [[nodiscard]] static Result<Context> create(const Device& device, ContextOptions options = {});

    /// Disjoint sets of SMs (green contexts), which share the primary context's memory.
    ///
    /// Each count is rounded down to the architecture's step and up to its minimum; `sm_count`
    /// has what was granted. Parts from different calls may overlap.
    /// Errors: `invalid_argument` if the SMs are too few; `unsupported` before CUDA 12.4.
    [[nodiscard]] static Result<std::vector<Context>>
    partition(const Device& device, std::span<const unsigned> sm_counts);

    [[nodiscard]] static Result<std::vector<Context>>
    partition(const Device& device, std::initializer_list<unsigned> sm_counts) {
        return partition(device, std::span(sm_counts));
    }

    /// One such set.
    [[nodiscard]] static Result<Context> partition(const Device& device, unsigned sm_count);

    /// A context that other code made, and will destroy. Once it has, operations on what ferrocu
    /// made there fail with `expired`, and dropping it is harmless.
    [[nodiscard]] static Result<Context> borrow(CUcontext handle);

    /// Borrows this thread's current context. Errors: `invalid_argument` if there is none.
    [[nodiscard]] static Result<Context> current();

    // A move copies, so that no Context is ever empty.
    Context(const Context&) = default;
    Context& operator=(const Context&) = default;
    ~Context() = default;

    [[nodiscard]] Device device() const noexcept;
    [[nodiscard]] CUcontext native() const noexcept;

    /// The green context behind a partition; null for any other.
    [[nodiscard]] CUgreenCtx native_partition() const noexcept;

    /// How many SMs its kernels can use.
    [[nodiscard]] unsigned sm_count() const noexcept { return state_->sm_count; }

    [[nodiscard]] Result<PriorityRange> priority_range() const;

    /// Makes it current, for calls to the driver, the runtime API or a CUDA library. A partition
    /// can be current on one thread only, so a second thread waits for the first one's guard.
    [[nodiscard]] Result<ContextGuard> enter() const;

    /// Waits for all its work, finishes deferred releases, and reports the first failure that a
    /// destructor or a host callback met since the last call.
    [[nodiscard]] Result<> synchronize() const;

    bool operator==(const Context&) const = default;

private:
    friend struct detail::ContextAccess;

    explicit Context(std::shared_ptr<detail::ContextState> state) noexcept
        : state_(std::move(state)) {}

    std::shared_ptr<detail::ContextState> state_;
};

} // namespace ferrocu

export extern "C++" namespace ferrocu::detail {

struct ContextAccess {
    /// On failure, a context that was to be taken over is still the caller's.
    [[nodiscard]] static Result<Context> open(CUcontext handle, Core::Hold hold);

    [[nodiscard]] static inline ContextState& state(const Context& context) noexcept {
        return *context.state_;
    }
};

[[nodiscard]] inline const std::shared_ptr<Core>& core_of(const Context& context) noexcept {
    return ContextAccess::state(context).core;
}

/// A green context on groups that come from one split.
[[nodiscard]] Result<Context> make_partition(const Device& device, std::span<CUdevResource> groups);

} // namespace ferrocu::detail
