/// Finding the shard for a thread and a stream.
export module ferrocu.memory.table;

export import ferrocu.memory.shard;

extern "C++" {
export namespace ferrocu::detail {

/// A pool's shards. The pool's lock guards all but `find`. A shard lasts as long as the table, and
/// serves another stream once its own is gone.
class ShardTable {
public:
    /// Threads beyond this many share shards.
    static constexpr unsigned thread_slots = 64;

    /// The shard, or null. While the table changes it may be a wrong one, which `Shard::take` sees.
    [[nodiscard]] Shard* find(const Timeline* home, unsigned thread) const noexcept {
        Index* index = index_.load(std::memory_order_acquire);
        return index != nullptr
                   ? index->slot_for(key_of(home, thread)).shard.load(std::memory_order_acquire)
                   : nullptr;
    }

    /// The shard, which is made if need be. Those of streams that are gone may be given to `empty`.
    [[nodiscard]] Shard& get(AllocatorImpl& pool, Timeline* home, unsigned thread,
                             FunctionRef<void(Shard&)> empty);

    /// Those that serve a stream, or the calls with none.
    [[nodiscard]] std::list<Shard>& active() noexcept { return active_; }

private:
    struct Slot {
        std::atomic<std::uintptr_t> key = 0;
        std::atomic<Shard*> shard = nullptr;
    };

    /// A hash table with linear probing, which is never more than half full.
    struct Index {
        explicit Index(std::size_t size) : slots(size) {}

        /// The slot that has the key, or else an empty one.
        [[nodiscard]] Slot& slot_for(std::uintptr_t key) noexcept {
            for (std::size_t at = (key * 0x9e3779b97f4a7c15U) >> 32U;; ++at) {
                Slot& slot = slots[at & (slots.size() - 1)];
                if (const auto found = slot.key.load(std::memory_order_relaxed);
                    found == key || found == 0) {
                    return slot;
                }
            }
        }

        std::vector<Slot> slots;
    };

    /// Not 0, and within the timeline, so that no two are the same.
    [[nodiscard]] static std::uintptr_t key_of(const Timeline* home, unsigned thread) noexcept {
        static_assert(sizeof(Timeline) > thread_slots);
        return reinterpret_cast<std::uintptr_t>(home) + thread + 1;
    }

    void retire_abandoned(FunctionRef<void(Shard&)> empty);
    void rebuild_index();
    void add_to_index(Shard& shard) noexcept;

    std::atomic<Index*> index_ = nullptr;
    /// The latest is in use. Other threads may still be reading the rest.
    std::list<Index> indexes_;
    std::size_t used_slots_ = 0;
    std::list<Shard> active_;
    std::list<Shard> spare_;
    std::size_t next_sweep_ = 0;
};

} // namespace ferrocu::detail
} // extern "C++"
