module;

#include <cuda.h>

/// What the library knows of a stream capture.
export module ferrocu.tracking:capture;

export import :uses;

extern "C++" {
export namespace ferrocu::detail {

/// How many of `Graph::capture`'s are under way.
extern std::atomic<unsigned> own_capture_count;

/// Orders a capture's operations among themselves. One that the library began also holds the blocks
/// that were used or allocated in it, for as long as its graph lives.
class CaptureRecord {
public:
    /// For a capture that this thread has just begun, until `stop`.
    [[nodiscard]] static std::shared_ptr<CaptureRecord> start(std::uint64_t id);

    /// That of the capture that the stream is in, whoever began it. Null if there is none.
    [[nodiscard]] static std::shared_ptr<CaptureRecord> of(CUstream stream);

    /// The innermost that this thread has started and not stopped, or null.
    [[nodiscard]] static CaptureRecord* of_this_thread() noexcept;

    CaptureRecord(std::uint64_t id, bool is_own) noexcept
        : id_(id), serial_(is_own ? next_serial() : any_serial) {}
    CaptureRecord(const CaptureRecord&) = delete;
    CaptureRecord& operator=(const CaptureRecord&) = delete;
    ~CaptureRecord();

    [[nodiscard]] bool is_own() const noexcept { return serial_ != any_serial; }

    /// The origin of its kernels' failures.
    [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }

    /// Set if it has a kernel that reports failures.
    std::atomic<bool> can_fail = false;
    /// Set if it has memory that is not ordered, so that it may run until another stream stops it.
    std::atomic<bool> has_unordered = false;

    /// Makes the stream's next node depend on the other streams' nodes that the regions conflict
    /// with.
    [[nodiscard]] Result<> order(CUstream stream, std::span<const Region> regions);

    /// Records that the stream's latest nodes use the regions.
    [[nodiscard]] Result<> record(CUstream stream, std::span<const Region> regions);

    /// Where a block was allocated. Only buffers from one line of the program share memory: one
    /// from another line may be an input that is filled after the capture.
    struct Source {
        CUstream stream = nullptr;
        const void* allocator = nullptr;
        const char* file = nullptr;
        unsigned line = 0;

        bool operator==(const Source&) const = default;
    };

    /// Holds a block that was allocated during the capture.
    void hold(Block& block, const Source& source);

    [[nodiscard]] bool holds(Block& block);

    /// A block of at least `bytes` that was allocated there and has been dropped, for a new buffer.
    /// Null if there is none.
    [[nodiscard]] Result<Block*> reuse(const Source& source, std::size_t bytes);

    /// Ends the recording, and gives all that a launch of the graph uses.
    [[nodiscard]] std::vector<Region> stop();

    /// Call it before each launch. It fails if work outside the graph has written a block that
    /// several of its buffers share. After the first launch, work that only may have is taken to
    /// read a result.
    [[nodiscard]] Result<> check_shared();

private:
    struct Allocated {
        Block* block;
        std::uint32_t generation;
        Source source;
    };
    struct Table;

    [[nodiscard]] Result<> depend_on(CUstream stream, const Block& block,
                                     FunctionRef<Point(const Footprint&)> pick);
    void add_held(const Region& region);

    const std::uint64_t id_;
    const std::uint64_t serial_;
    CaptureRecord* outer_ = nullptr;

    std::mutex mutex_;
    /// The nodes that each operation ended in. A point counts these from 1.
    std::vector<std::vector<CUgraphNode>> nodes_;
    std::map<CUstream, std::map<const Block*, Footprint>> streams_;
    std::map<Block*, Footprint> held_;
    /// The most recent last.
    std::vector<Allocated> allocated_;
    std::set<const Block*> shared_;
    std::atomic<bool> was_launched_ = false;
};

} // namespace ferrocu::detail
} // extern "C++"
