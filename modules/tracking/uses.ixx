/// Recording which streams use a block, and finding the uses that an operation must come after.
export module ferrocu.tracking:uses;

export import :block;

extern "C++" {
export namespace ferrocu::detail {

[[nodiscard]] inline bool overlap(const Region& one, const Region& other) noexcept {
    return one.bytes != 0 && other.bytes != 0 && one.address < other.address + other.bytes &&
           other.address < one.address + one.bytes;
}

/// The region as it counts for ordering: not at all, if its buffer has opted out.
[[nodiscard]] inline Region for_ordering(const Region& region) noexcept {
    return region.block->is_unordered.load(std::memory_order_relaxed) ? region.as(Access::none)
                                                                      : region;
}

/// Fails with `expired` if a region's buffer is gone.
[[nodiscard]] Result<> check_alive(std::span<const Region> regions);

struct RecordedUse {
    /// The block's `use_version`.
    std::uint32_t version = 0;
    /// The stream had used the block before.
    bool is_again = false;
};

/// Records that the work before the point uses the region, which has a block. If `conflicts` is
/// given, it gains the unfinished uses on other streams that this one must come after.
RecordedUse record_use(Timeline& timeline, Point point, const Region& region,
                       std::vector<Fence>* conflicts = nullptr);

/// Forgets the other streams' uses that a recorded write covers and is known to come after, since
/// whatever would wait for them waits for it.
void forget_overwritten(const Timeline& timeline, const Region& written);

/// Makes a stream count as using the block until it is dropped, besides any home of its owner's.
void add_home(Block& block, Timeline& home);

/// The stream that the block was made with, or null.
[[nodiscard]] std::shared_ptr<Timeline> home_of(Block& block);

/// Appends a fence for each stream's unfinished use of the block, at the point that `pick` gives.
void find_uses(Block& block, FunctionRef<Point(const Footprint&)> pick, std::vector<Fence>& fences);

/// What must pass before the library's queued operations are done with the block.
[[nodiscard]] std::vector<Fence> unfinished_uses(Block& block);

/// Readies the uses of a block that nothing holds for its owner: none is then finished, or covered
/// by the point `end` on the home stream.
void prune_uses(Block& block, Point end, bool was_exposed) noexcept;

[[nodiscard]] Result<> wait_for(std::span<const Fence> fences);

/// Owns memory whose release cannot be deferred, because the user frees it next. The buffer's drop
/// waits for the block's uses and runs `ends`; where waiting is not allowed, it defers that after
/// all.
class AwaitedOwner final : public SingleOwner {
public:
    AwaitedOwner(const Release& ends, std::uint64_t address, std::size_t size);

    void dropped(Block& same) noexcept override;
    void expect_uses(std::size_t count) override;

private:
    ReleaseOnDrop ending_;
    /// Null once that has started.
    std::vector<Fence>* fences_;
};

} // namespace ferrocu::detail
} // extern "C++"
