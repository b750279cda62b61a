/// Recording which streams use a block, and ordering work after those uses.
export module ferrocu.tracking:uses;

export import :block;

extern "C++" {
export namespace ferrocu::detail {

[[nodiscard]] inline bool overlap(const Region& one, const Region& other) noexcept {
    return one.bytes != 0 && other.bytes != 0 && one.address < other.address + other.bytes &&
           other.address < one.address + one.bytes;
}

/// Fails with `expired` if a region's buffer is gone.
[[nodiscard]] Result<> check_alive(std::span<const Region> regions);

/// Makes the stream wait until the block's memory has finished serving an earlier buffer.
[[nodiscard]] Result<> order_after_earlier_buffer(Timeline& timeline, const Block& block);

/// Records that the work just queued on the stream uses the regions.
void record_use(Timeline& timeline, std::span<const Region> regions) noexcept;

/// Waits until the library's queued operations are done with the block.
[[nodiscard]] Result<> wait_for_uses(Block& block);

/// The blocks that were used in a capture. It keeps their memory from being reused.
class CapturedBlocks {
public:
    CapturedBlocks() = default;
    CapturedBlocks(const CapturedBlocks&) = delete;
    CapturedBlocks& operator=(const CapturedBlocks&) = delete;
    ~CapturedBlocks();

    /// Collects what is used in the capture with this id, on any stream that joins it.
    void start(std::uint64_t capture);
    void stop() noexcept;
    void add(const Region& region);

    /// One for each block, for `submit` when the graph is launched.
    [[nodiscard]] std::span<const Region> regions() const noexcept { return regions_; }

private:
    std::optional<std::uint64_t> capture_;
    std::set<const Block*> blocks_;
    std::vector<Region> regions_;
};

} // namespace ferrocu::detail
} // extern "C++"
