/// Moving a pool's memory between its shards and the driver.
export module ferrocu.memory.arena;

export import ferrocu.memory.backing;
export import ferrocu.memory.table;

extern "C++" {
export namespace ferrocu::detail {

/// Shards in front of a shared heap, which holds only memory that no stream is using. The pool's
/// lock guards it.
class Arena {
public:
    /// Its memory is mapped, and so is freed, in pieces of this size.
    Arena(AllocatorImpl& pool, std::size_t piece) : pool_(pool), piece_(piece) {}

    /// A block of exactly `size` from the shard. Null if that needs more memory, and `may_grow` is
    /// false.
    [[nodiscard]] Result<Block*> refill(Shard& shard, std::size_t size, bool may_grow);

    [[nodiscard]] Shard& shard_for(Timeline* home, unsigned thread) {
        return shards.get(pool_, home, thread, [&](Shard& abandoned) { empty(abandoned); });
    }

    /// Gives the driver `wanted` bytes that no stream is using, or as many as there are.
    [[nodiscard]] Result<> trim(std::size_t wanted);

    /// Appends the memory that no stream is using, which only this can then hand out.
    void list_idle(std::vector<Region>& regions);

    ShardTable shards;
    /// Null until it first grows.
    std::shared_ptr<Backing> backing;

private:
    [[nodiscard]] bool assign_range(Shard& shard, std::size_t size);
    [[nodiscard]] bool reclaim(Shard& shard, std::size_t size);
    [[nodiscard]] Result<> grow(Shard& shard, std::size_t size, std::size_t least);
    [[nodiscard]] Result<> grow_or_remap(Shard& shard, std::size_t size);
    void empty(Shard& abandoned);
    void take_returned();
    void collect_all();
    [[nodiscard]] Result<> free_shared(std::size_t wanted);

    AllocatorImpl& pool_;
    std::size_t piece_;
    Heap shared_;

    /// What streams that are gone have finished with. A release adds to it, without the pool's
    /// lock.
    struct Returned {
        std::mutex mutex;
        std::vector<Range> ranges;
    };
    std::shared_ptr<Returned> returned_ = std::make_shared<Returned>();
};

} // namespace ferrocu::detail
} // extern "C++"
