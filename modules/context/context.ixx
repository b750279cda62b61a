module;

#include <cuda.h>

/// Contexts, and slices of a GPU's SMs.
export module ferrocu.context;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;

extern "C++" {
export namespace ferrocu::detail {

struct ContextRecord;
struct ContextAccess;

} // namespace ferrocu::detail

export namespace ferrocu {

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
public:
    ContextGuard(ContextGuard&&) noexcept = default;

private:
    friend class Context;

    explicit ContextGuard(std::shared_ptr<void> scope) noexcept : scope_(std::move(scope)) {}

    std::shared_ptr<void> scope_;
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
    partition(const Device& device, std::initializer_list<unsigned> sm_counts);

    /// One such set.
    [[nodiscard]] static Result<Context> partition(const Device& device, unsigned sm_count);

    /// A context that other code made, and will destroy. Once it has, operations on what ferrocu
    /// made there fail with `expired`, and dropping it is harmless.
    [[nodiscard]] static Result<Context> borrow(CUcontext handle);

    /// Takes over a context from `cuCtxCreate`, which is destroyed with the last copy.
    ///
    /// Errors: `invalid_argument` for a primary or a green one, or one that is ferrocu's already.
    [[nodiscard]] static Result<Context> adopt(CUcontext handle);

    /// Borrows this thread's current context. Errors: `invalid_argument` if there is none.
    [[nodiscard]] static Result<Context> current();

    // A move copies, so that no Context is ever empty.
    Context(const Context&) = default;
    Context& operator=(const Context&) = default;
    ~Context() = default;

    [[nodiscard]] Device device() const noexcept;
    [[nodiscard]] CUcontext native() const noexcept;

    /// Leaves it to you to destroy. This and its copies are borrowed from then on.
    ///
    /// Errors: `invalid_argument` unless it came from `create` or `adopt`.
    [[nodiscard]] Result<CUcontext> release();

    /// The green context behind a partition; null for any other.
    [[nodiscard]] CUgreenCtx native_partition() const noexcept;

    /// How many SMs its kernels can use.
    [[nodiscard]] unsigned sm_count() const noexcept;

    [[nodiscard]] Result<PriorityRange> priority_range() const;

    /// Makes it current, for calls to the driver, the runtime API or a CUDA library. A partition
    /// can be current on one thread only, so a second thread waits for the first one's guard.
    [[nodiscard]] Result<ContextGuard> enter() const;

    /// Waits for all its work, finishes deferred releases, and reports the oldest failure of a
    /// destructor, a host callback or a `gather` or `scatter` that no wait has reported yet.
    [[nodiscard]] Result<> synchronize() const;

    bool operator==(const Context& other) const noexcept { return record_ == other.record_; }

private:
    friend struct detail::ContextAccess;

    explicit Context(std::shared_ptr<detail::ContextRecord> record) noexcept
        : record_(std::move(record)) {}

    std::shared_ptr<detail::ContextRecord> record_;
};

} // namespace ferrocu
} // extern "C++"
