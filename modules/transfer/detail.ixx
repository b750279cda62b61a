module;

#include "gpu/shapes.hpp"

/// Copies of untyped regions on any target, for the typed calls and the C layer alike.
export module ferrocu.transfer.detail;

export import ferrocu.tracking;
export import ferrocu.stream;
export import ferrocu.kernel;
export import ferrocu.transfer;

extern "C++" {
export namespace ferrocu::detail {

/// Fails unless both are alive, of one length, and apart.
[[nodiscard]] Result<> check_pair(const Region& from, const Region& to, std::size_t element_size);

/// Submits a copy between regions of one size, which is not 0.
[[nodiscard]] Result<> submit_copy(const StreamTarget& target, const Region& from, const Region& to,
                                   Classifier&& classifier = {});

/// Queues such a copy by the fastest route, as part of a larger operation.
[[nodiscard]] Result<> route(Operation& operation, const Region& from, const Region& to);

/// Adds to a failure what was being copied.
[[nodiscard, gnu::cold]] CudaError describe_copy(const CudaError& error, const Region& from,
                                                 const Region& to);

/// Submits a queued copy between regions that were checked. `on_done`, if any, is called once on
/// the completion thread, unless this fails.
[[nodiscard]] Result<std::shared_ptr<QueuedCopy>>
submit_queued(const Stream& stream, const Region& from, const Region& to, QueueOptions options,
              std::function<void(QueuedCopy&)> on_done = {}, Classifier&& classifier = {});

/// What a queued copy that is over came to. It gives the same each time.
[[nodiscard]] Result<> outcome_of(QueuedCopy& copy);

/// A box copy that has been checked, in bytes.
struct Box {
    struct Side {
        /// From the box's first byte to its last.
        Region region;
        std::size_t pitch = 0;
        std::size_t slice = 0;
    };

    Side from;
    Side to;
    /// 0 if the box is empty.
    std::size_t width = 0;
    std::size_t height = 0;
    std::size_t depth = 0;
};

/// Errors: `invalid_argument`, as for `copy_box`.
[[nodiscard]] Result<Box> plan_box(const Region& from, const Placement& in_from, const Region& to,
                                   const Placement& in_to, const Dim3& extent,
                                   std::size_t element_size);

[[nodiscard]] Result<> submit_box(const StreamTarget& target, const Box& box,
                                  Classifier&& classifier = {});

/// Notes the cache lines that small pieces write, as they are added. If no two share one, and the
/// sources lie elsewhere, a copy need not sort the pieces, which takes longer than moving them.
class CollisionFilter {
public:
    void add(const gpu::Move& move);

    /// Whether the pieces are known not to collide.
    [[nodiscard]] bool is_clear() const noexcept { return is_clear_; }

private:
    /// An entry of a hash table, which is empty if it has no lines. Pages that are 8 TiB apart
    /// share one, which at worst makes a copy sort.
    struct Page {
        std::uint32_t number = 0;
        std::uint32_t lines = 0;
    };
    using Bounds = std::pair<std::uint64_t, std::uint64_t>;

    [[nodiscard]] Page& find(std::uint32_t number) noexcept;

    bool is_clear_ = true;
    Bounds read_{~std::uint64_t{0}, 0};
    Bounds written_ = read_;
    std::vector<Page> pages_;
    std::size_t used_ = 0;
};

/// What a `Batch` holds. Pieces are sorted as they come, so a copy starts at once.
class Pieces {
public:
    /// Pieces that take the same route.
    struct Group {
        MemoryKind from;
        MemoryKind to;
        /// No piece is larger.
        std::size_t size_class;
        /// The root contexts of buffers in device memory, which are only compared.
        const ContextRecord* from_context = nullptr;
        const ContextRecord* to_context = nullptr;
        /// The first piece's buffers, which name those contexts while they are alive.
        Block* from_block = nullptr;
        Block* to_block = nullptr;
        /// Whether some piece has GPU memory that is untracked.
        bool has_untracked = false;
        std::vector<gpu::Move> moves{};
    };

    /// Errors: `invalid_argument` if the lengths differ or the two overlap; `expired`.
    [[nodiscard]] Result<> add(const Region& from, const Region& to, std::size_t element_size);

    [[nodiscard]] std::size_t size() const noexcept { return count_; }
    [[nodiscard]] std::span<const Group> groups() const noexcept { return groups_; }

    /// Regions that cover the pieces in buffers, and the first untracked piece of each sort. The
    /// first call after an `add` works them out, and any number of threads may call it.
    ///
    /// Errors: `invalid_argument` if a piece writes what another reads or writes.
    [[nodiscard]] Result<std::span<const Region>> regions() const;

    /// Fails if a host range is device memory. They do not move, so one success stands for all.
    [[nodiscard]] Result<> check_host_ranges(Classifier& classifier) const;

private:
    struct Touched {
        Region first;
        Footprint footprint{};
    };

    /// Not copied with the pieces.
    struct Summary {
        Summary() = default;
        Summary(const Summary& /*other*/) noexcept {}
        Summary& operator=(const Summary&) = delete;
        ~Summary() = default;

        std::mutex mutex;
        std::optional<Result<std::vector<Region>>> regions;
        bool has_checked_host_ranges = false;
    };

    void remember(const Region& region);
    [[nodiscard]] Result<> check_apart() const;
    [[nodiscard]] Result<std::vector<Region>> summarise() const;

    std::size_t count_ = 0;
    std::vector<Group> groups_;
    CollisionFilter filter_;
    std::map<std::pair<const Block*, std::uint32_t>, Touched> buffers_;
    std::vector<Region> untracked_;
    mutable Summary summary_;
};

/// Host ranges are finished with when it returns.
[[nodiscard]] Result<> submit_pieces(const StreamTarget& target, const Pieces& pieces,
                                     Classifier&& classifier = {});

/// The threads that normalised `FERROCU_STAGING` text allows, given the usable cores.
[[nodiscard]] Result<unsigned> parse_staging(std::string_view text, unsigned cores);

/// How many threads may copy, the caller included. 0 if staging is off.
[[nodiscard]] Result<unsigned> staging_threads();

/// The bytes that this thread has passed through the rings, and waited for.
[[nodiscard]] std::uint64_t staged_by_this_thread() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
