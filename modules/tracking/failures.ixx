/// Failures that had no caller to return to, kept until a wait reports them.
export module ferrocu.tracking:failures;

export import ferrocu.support;
export import ferrocu.error;
export import ferrocu.tracking.region;

extern "C++" {
export namespace ferrocu::detail {

/// What `work` gives, or false if it ran out of host memory. It is for what a destructor calls,
/// where an error's message is all that allocates.
template <class Work>
bool unless_heap_is_full(const Work& work) noexcept {
    try {
        return work();
    } catch (const std::bad_alloc&) {
        return false;
    }
}

struct FailureOrigin {
    /// The `Passed::origin` of the stream, or the serial of the capture, whose work failed; 0 for a
    /// release.
    std::uint64_t serial = 0;
    /// Set if a kernel found it: the memory that it left wrong.
    std::optional<Region> output{};
};

/// For a kernel in a capture that other code made, which may run on any stream.
inline constexpr std::uint64_t any_serial = ~std::uint64_t{0};

class FailureList;

/// Memory in which kernels leave their failures.
struct FailureSource {
    FailureSource() = default;
    FailureSource(const FailureSource&) = delete;
    FailureSource& operator=(const FailureSource&) = delete;
    virtual ~FailureSource() = default;

    virtual void move_to(FailureList& list) = 0;
};

/// A root context's unreported failures: the first of each origin and output, with a count of the
/// rest.
class FailureList {
public:
    void add(const CudaError& error, const FailureOrigin& origin = {}) noexcept;
    void add_source(std::weak_ptr<FailureSource> source);

    /// Reads the source for the last time.
    void remove_source(FailureSource& source);

    /// Removes and returns the oldest that is wanted, counting in the wanted ones of the same
    /// origin.
    [[nodiscard]] Result<> take(FunctionRef<bool(const FailureOrigin&)> is_wanted);

private:
    struct Entry {
        CudaError error;
        FailureOrigin origin;
        std::size_t others = 0;
    };

    /// Set for good by the first failure or source, so that until then a wait takes no lock.
    std::atomic<bool> is_used_ = false;
    /// Recursive because the source adds to the list.
    std::recursive_mutex mutex_;
    std::vector<Entry> entries_;
    std::vector<std::weak_ptr<FailureSource>> sources_;
};

} // namespace ferrocu::detail
} // extern "C++"
