module;

#include <cuda.h>

/// The library's one record of each driver context.
export module ferrocu.tracking:context;

export import ferrocu.support;
export import ferrocu.error;
export import ferrocu.device;
export import :failures;

extern "C++" {
export namespace ferrocu::detail {

struct ContextRecord;
class ContextScope;

/// Keeps a driver context open. Whatever lives in a context holds this and not a `Context`, so that
/// the last `Context` can drop the context's pools and streams without a cycle.
class ContextRef {
public:
    ContextRef() = default;

    [[nodiscard]] ContextRecord& operator*() const noexcept { return *record_; }
    [[nodiscard]] ContextRecord* operator->() const noexcept { return record_.get(); }
    explicit operator bool() const noexcept { return record_ != nullptr; }

private:
    friend struct ContextRecord;

    explicit ContextRef(std::shared_ptr<ContextRecord> record) noexcept
        : record_(std::move(record)) {}

    std::shared_ptr<ContextRecord> record_;
};

/// What later modules store in a context. It is made on first use, and dropped with the last
/// `Context`.
enum class Slot {
    streams,
    pooled_memory,
    plain_memory,
    pinned_memory,
    managed_memory,
    index_failures,
    runtime_kernels,
    count
};

/// What is stored in a context until that ends or the process exits.
enum class Kept { context, workspace, count };

/// All that is known of one driver context. It stays valid while the context lives or a
/// `ContextRef` does, so it can be consulted after other code has destroyed or reset the context.
struct ContextRecord : std::enable_shared_from_this<ContextRecord> {
    ContextRecord(unsigned long long unique, CUcontext native, const Device& gpu) noexcept
        : id(unique), handle(native), device(gpu) {}

    /// Never reused by the driver, unlike the handle.
    const unsigned long long id;
    CUcontext const handle; // NOLINT(misc-misplaced-const): it is the handle that never changes
    const Device device;
    CUgreenCtx green = nullptr;
    /// The context that owns this one's memory and events: the primary for a green one, or itself.
    ContextRecord* root = this;
    unsigned sm_count = 0;
    bool is_primary = false;
    /// The GPU reads pageable memory through the host's page tables, after the call has returned.
    bool reads_pageable_memory = false;
    /// Kernels can use the host's address of registered memory.
    bool shares_pinned_addresses = false;
    /// The host may touch managed memory while a kernel runs. On WSL2 and Jetson it may not.
    bool has_concurrent_managed = false;

    /// The library created or adopted it, and destroys it with the last `ContextRef`.
    std::atomic<bool> is_owned = false;
    /// It was opened by `Context::primary`, so it is likely to end with the last `ContextRef`.
    std::atomic<bool> is_opened_by_user = false;
    /// Set once other code has the handle of a stream that the library can mark at any time.
    std::atomic<bool> has_exposed_streams = false;
    /// Set once other code is seen to make streams of its own, or is likely to. Only a root's is
    /// used.
    std::atomic<bool> has_unknown_streams = false;
    /// Whether the built-in kernels are loaded, so that a launch cannot wait. Only a root's is
    /// used.
    std::atomic<bool> has_built_ins = false;
    /// They do not suit its GPU or the driver.
    std::atomic<bool> lacks_built_ins = false;
    /// The order, from 1, in which the C layer gave it to a caller; 0 if it did not.
    std::atomic<std::uint64_t> handover_order = 0;
    /// The groups of SMs that the C layer chose for it, under that layer's lock.
    std::vector<std::size_t> sm_groups;

    /// Only a root context's is used.
    FailureList failures;

    /// Held while a green context is current, which it may be on one thread only.
    std::recursive_mutex current_mutex;

    /// Frees what lives in the context without a `ContextRef`, such as the staging rings.
    std::atomic<void (*)(const ContextRecord&)> cleanup = nullptr;

    /// Runs `cleanup` in the context, so that a leak checker finds nothing when that ends. It may
    /// wait for the GPU. It runs only once: if a primary context outlives our reference, other code
    /// will destroy it.
    void prepare_to_end();

    [[nodiscard]] bool is_alive() const noexcept;
    [[nodiscard]] bool is_known_to_have_ended() const noexcept {
        return has_ended_.load(std::memory_order_relaxed);
    }

    /// Destroys a context that is not a primary one.
    [[nodiscard]] Result<> destroy();

    /// Enters the root context, to work on its memory, events and streams.
    [[nodiscard]] Result<ContextScope> enter() const;

    /// A reference that keeps the context open. A primary context is retained by the first.
    [[nodiscard]] Result<ContextRef> open();

    /// Another such reference, while there is one already.
    [[nodiscard]] ContextRef ref() const noexcept { return ContextRef(refs_.lock()); }

    /// What a `Context` holds: a reference that also keeps the slots, its own and its root's.
    [[nodiscard]] Result<std::shared_ptr<ContextRecord>> open_with_slots();

    /// What is in the slot, or null.
    template <class T>
    [[nodiscard]] T* find(Slot slot) const noexcept {
        return static_cast<T*>(
            slots_[static_cast<std::size_t>(slot)].load(std::memory_order_acquire));
    }

    /// What is in the slot, from `make` if it was empty.
    [[nodiscard]] void* get(Slot slot, FunctionRef<std::shared_ptr<void>()> make);

    /// What a slot's objects pass on to their successors, from `make` if there is none. It starts
    /// afresh once the last `ContextRef` is dropped, so it must hold none.
    [[nodiscard]] std::shared_ptr<void> shared_state(Slot slot,
                                                     FunctionRef<std::shared_ptr<void>()> make);

    /// Whether any `Context` is left, and so whether streams can still be used.
    [[nodiscard]] bool has_handles();

    [[nodiscard]] std::shared_ptr<void> kept(Kept which);

    /// Stores the object unless there is one already, and gives the one that is stored.
    std::shared_ptr<void> keep(Kept which, std::shared_ptr<void> object);
    [[nodiscard]] bool has_kept() { return kept(Kept::context) || kept(Kept::workspace); }
    void drop_kept();

private:
    struct Retention;
    struct SlotsOwner;
    friend struct ContextTable;

    template <class Enum>
    using Objects = std::array<std::shared_ptr<void>, static_cast<std::size_t>(Enum::count)>;

    /// Set once it is known to be gone, after which the driver is not shown its handle again.
    mutable std::atomic<bool> has_ended_ = false;
    std::atomic<bool> was_cleaned_ = false;
    /// Keeps `root` valid.
    std::shared_ptr<ContextRecord> parent_;
    std::array<std::atomic<void*>, static_cast<std::size_t>(Slot::count)> slots_{};

    std::mutex mutex_;
    std::weak_ptr<ContextRecord> refs_;
    std::weak_ptr<ContextRecord> slots_owners_;
    Objects<Slot> slot_objects_;
    Objects<Kept> kept_;
    Objects<Slot> shared_states_;
};

/// The record of a live context.
[[nodiscard]] Result<ContextRecord*> identify(CUcontext handle);

/// The record of a stream's context. The special handles mean the current context.
[[nodiscard]] Result<ContextRecord*> identify(CUstream stream);

/// Set by the module of the built-in kernels, if the program has it.
extern std::atomic<void (*)(ContextRecord& root)> built_in_loader;

/// Loads the built-in kernels into the context, unless it is known to have work: the driver waits
/// for all of that. After a failure, too, operations take routes with no kernel.
void load_built_ins(ContextRecord& context);

/// Retains the GPU's primary context.
[[nodiscard]] Result<ContextRef> open_primary(const Device& device);

/// The matching records, among those of live contexts and of some that have ended.
[[nodiscard]] std::vector<std::shared_ptr<ContextRecord>>
find_contexts(FunctionRef<bool(ContextRecord&)> matches);

/// Drops what is kept in the contexts that other code has destroyed or reset.
void drop_kept_of_ended_contexts();

/// Whether the handle is one of those that mean "the current context's default stream".
[[nodiscard]] inline bool is_special(CUstream stream) noexcept {
    return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

} // namespace ferrocu::detail
} // extern "C++"
