#include <ferrocu/try.hpp>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.allocators;
import ferrocu.memory.backing;
import ferrocu.memory.shard;

namespace ferrocu::detail {
namespace {

/// Above this, rounding to a size class would waste whole pages.
constexpr std::size_t largest_classed = 16 * mib;

/// Larger pinned blocks go back to the system when they are dropped.
constexpr std::size_t largest_cached_pinned = 16 * mib;

/// The least that a shard takes at a time, so that small blocks seldom need the pool's lock.
constexpr std::size_t least_extent = 256 * kib;

/// Shards may keep this much, or a sixteenth of the pool, before it takes memory from them to
/// avoid growing. With no slack, two streams would pass one block back and forth.
constexpr std::size_t least_slack = 16 * mib;

/// Threads beyond this many share shards.
constexpr unsigned thread_slots = 64;

std::atomic<std::uint64_t> next_pool = 1;
std::atomic<unsigned> next_thread = 0;

/// This thread's shards. Pool numbers are never reused and a pool keeps its shards, so an entry
/// that matches a live pool is safe to follow.
struct Recent {
    std::uint64_t pool = 0;
    const Timeline* home = nullptr;
    Shard* shard = nullptr;
};
thread_local std::array<Recent, 8> recent;
thread_local unsigned oldest_recent = 0;

[[gnu::always_inline]] inline Block* take_recent(std::uint64_t pool, const Timeline* home,
                                                 std::size_t size) {
    for (const Recent& entry : recent) {
        if (entry.pool == pool && entry.home == home) {
            return entry.shard->take(home, size);
        }
    }
    return nullptr;
}

/// Shards in front of a shared heap, which holds only memory that no stream is using.
class Pool final : public AllocatorImpl {
public:
    Pool(const ContextRef& root, MemoryKind memory, std::shared_ptr<UsageCounters> usage)
        : AllocatorImpl(root, memory, std::move(usage)) {
        pool_number = next_pool++;
        if (kind == MemoryKind::pinned) {
            uncached_ = make_direct_allocator(context, kind, counters, [root](std::size_t bytes) {
                return allocate_raw(root, MemoryKind::pinned, bytes);
            });
        }
    }

    ~Pool() override {
        if (backing_) {
            release(
                {.after = fences(), .run = [backing = std::move(backing_)] { return Result<>(); }});
        }
    }

    Result<Block*> allocate(const Stream* stream, std::size_t bytes) override {
        if (uncached_ && bytes > largest_cached_pinned) {
            return uncached_->allocate(stream, bytes);
        }
        if ((is_in_borrowed_context.load(std::memory_order_relaxed) && !context->is_alive()) ||
            context->is_known_to_have_ended()) [[unlikely]] {
            return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "allocate");
        }
        const std::size_t size =
            bytes > largest_classed ? round_up(bytes, block_alignment) : round_to_class(bytes);
        Block* block =
            take_recent(pool_number, stream != nullptr ? &timeline_of(*stream) : nullptr, size);
        return block != nullptr ? block : refill(stream, size);
    }

    Result<> trim() override {
        const std::scoped_lock lock(mutex_);
        for (const Member& member : members_) {
            collect(*member.shard);
        }
        Result<> result;
        for (const Range& unused : shared_.remove_free(nullptr)) {
            std::vector<Range> freed;
            if (result) {
                result = backing_->shrink(unused, freed);
            }
            freed.push_back({unused.end(), 0});
            std::uint64_t start = unused.address;
            for (const Range& gone : freed) {
                if (gone.address > start) {
                    shared_.add({start, gone.address - start});
                }
                start = gone.end();
            }
        }
        return result;
    }

    void wait_for_dropped() override {
        for (const Fence& fence : fences()) {
            // A stream that is being captured cannot be waited for, so its memory stays cached.
            [[maybe_unused]] const auto waited = fence.timeline->wait(fence.point);
        }
    }

    void open() override {
        is_in_borrowed_context = !context->is_opened_by_user && !context->is_owned;
        const std::scoped_lock lock(mutex_);
        if (handles_++ == 0) {
            for (const Member& member : members_) {
                member.shard->open(shared_from_this());
            }
        }
    }

    void close() override {
        bool has_live_blocks = false;
        {
            const std::scoped_lock lock(mutex_);
            if (--handles_ != 0) {
                return;
            }
            for (const Member& member : members_) {
                member.shard->close();
                has_live_blocks |= member.shard->stats().in_use != 0;
            }
        }
        if (has_live_blocks) {
            // Nothing can allocate any more. What cannot be trimmed now is freed with the last
            // block.
            [[maybe_unused]] const auto trimmed = trim();
        }
    }

    std::int64_t unreported_bytes() override {
        const std::scoped_lock lock(mutex_);
        std::int64_t sum = 0;
        for (const Member& member : members_) {
            sum += member.shard->stats().unreported;
        }
        return sum;
    }

private:
    struct Member {
        std::unique_ptr<Shard> shard;
        unsigned thread;
    };

    std::vector<Fence> fences() {
        const std::scoped_lock lock(mutex_);
        std::vector<Fence> all;
        for (const Member& member : members_) {
            const auto some = member.shard->fences();
            all.insert(all.end(), some.begin(), some.end());
        }
        return all;
    }

    void collect(Shard& shard) {
        for (const Range& range : shard.take_unused()) {
            shared_.add(range);
        }
    }

    /// A shard whose stream is gone and whose memory has all come back, or else a new one.
    Member& unused_member() {
        for (Member& member : members_) {
            Shard& shard = *member.shard;
            if (shard.home.use_count() == 1 && shard.stats().in_use == 0) {
                collect(shard);
                if (const auto stats = shard.stats(); stats.in_use + stats.cached == 0) {
                    return member;
                }
            }
        }
        return members_.emplace_back(Member{std::make_unique<Shard>(*this), 0});
    }

    Shard& shard_for(Timeline* home) {
        thread_local const unsigned thread = next_thread++ % thread_slots;
        const auto found = std::find_if(members_.begin(), members_.end(), [&](const Member& each) {
            return each.thread == thread && each.shard->home.get() == home;
        });
        const bool is_new = found == members_.end();
        Member& member = is_new ? unused_member() : *found;
        if (is_new) {
            member.thread = thread;
            member.shard->assign(home != nullptr ? home->shared_from_this() : nullptr);
        }
        auto* entry = std::find_if(recent.begin(), recent.end(), [&](const Recent& each) {
            return each.pool == pool_number && each.home == home;
        });
        *(entry != recent.end() ? entry : &recent[oldest_recent++ % recent.size()]) = {
            pool_number, home, member.shard.get()};
        return *member.shard;
    }

    /// How much a shard takes when it needs `size`. Blocks do not merge across shards, so the fewer
    /// the boundaries, the better.
    static std::size_t extent_for(Shard& shard, std::size_t size) {
        const auto stats = shard.stats();
        return round_up(std::max({size, least_extent, (stats.in_use + stats.cached) / 8}),
                        block_alignment);
    }

    /// Moves a range that holds `size` from the shared heap to the shard.
    bool assign_range(Shard& shard, std::size_t size) {
        Block* block = shared_.take(size, extent_for(shard, size));
        if (block != nullptr) {
            shard.add(shared_.remove(block));
        }
        return block != nullptr;
    }

    /// Merges all the shards' free memory, and passes on a range that holds `size`.
    bool merge_and_assign(Shard& shard, std::size_t size) {
        for (const Member& member : members_) {
            collect(*member.shard);
        }
        return assign_range(shard, size);
    }

    /// Finds `size` for the shard in the others' free memory, if they have enough to spare.
    bool reclaim(Shard& shard, std::size_t size) {
        std::vector<std::pair<std::size_t, Shard*>> by_cache;
        std::size_t cached = shared_.free_bytes();
        // Not the counters' figure, which has the large pinned blocks too.
        std::size_t held = cached;
        for (const Member& member : members_) {
            const auto stats = member.shard->stats();
            by_cache.emplace_back(stats.cached, member.shard.get());
            cached += stats.cached;
            held += stats.cached + stats.in_use;
        }
        if (members_.size() == 1 || cached < std::max(least_slack, held / 16)) {
            return false;
        }
        std::sort(by_cache.begin(), by_cache.end(), std::greater());
        for (const auto& [spare, other] : by_cache) {
            if (other == &shard || spare < size) {
                continue;
            }
            if (const auto range = other->offer(size, extent_for(shard, size))) {
                shard.add(*range);
                return true;
            }
        }
        // Redistributing all free ranges fragments a busy pool, so it waits until half is free.
        return cached > held / 2 && merge_and_assign(shard, size);
    }

    Result<> grow(Shard& shard, std::size_t size) {
        if (!backing_) {
            backing_ = FERROCU_TRY(make_backing(*this));
        }
        const auto free_below = [&](std::uint64_t address) {
            const std::size_t shared = shared_.free_below(address);
            return shared + shard.free_below(address - shared);
        };
        // Growing by a fraction keeps the count of slow driver calls logarithmic.
        std::size_t least = std::min(counters->reserved / 64, 256 * mib);
        if (kind == MemoryKind::pinned) {
            // Chunks do not merge, so without rounding every new largest size would add one.
            least = std::bit_ceil(std::max(size, least));
        }
        auto range = backing_->grow(size, least, free_below);
        if (!range && range.error().kind() == ErrorKind::out_of_memory) {
            range = backing_->grow(size, 0, free_below);
        }
        const Range added = FERROCU_TRY(std::move(range));
        const std::size_t joined = shared_.free_below(added.address) + added.size;
        shared_.add(added);
        if (joined >= size) {
            assign_range(shard, size);
            return {};
        }
        // It holds the request only together with the shard's free memory below it.
        for (const Range& unused : shared_.remove_free(nullptr)) {
            if (unused.address <= added.address && added.address < unused.end()) {
                shard.add(unused);
            } else {
                shared_.add(unused);
            }
        }
        return {};
    }

    [[gnu::noinline]] Result<Block*> refill(const Stream* stream, std::size_t size) {
        FERROCU_TRY(check_stream(stream));
        // This fails in a host callback, which must not take the lock: its holder may be waiting
        // for that callback.
        const auto scope = FERROCU_TRY(context->enter());
        drain(Drain::if_due);
        Timeline* home = stream != nullptr ? &timeline_of(*stream) : nullptr;
        const std::scoped_lock lock(mutex_);
        Shard& shard = shard_for(home);
        shard.reuse_finished(Shard::Polling::for_a_batch);
        // More than one round only if threads that share the shard take what we add.
        for (;;) {
            Block* block = shard.take(home, size);
            if (block == nullptr && !assign_range(shard, size)) {
                // Pinning more takes milliseconds, so a few dropped blocks are worth asking about.
                if (kind == MemoryKind::pinned) {
                    shard.reuse_finished();
                }
                shard.flush();
                block = shard.take(home, size);
                if (block == nullptr && !reclaim(shard, size)) {
                    if (auto grown = grow(shard, size); !grown && !merge_and_assign(shard, size)) {
                        return fail(std::move(grown.error()));
                    }
                }
            }
            if (block != nullptr) {
                return block;
            }
        }
    }

    std::shared_ptr<AllocatorImpl> uncached_;
    std::mutex mutex_;
    unsigned handles_ = 0;
    std::vector<Member> members_;
    Heap shared_;
    std::shared_ptr<Backing> backing_;
};

} // namespace

Block* take_cached(const Stream* stream, const Context* context, const Allocator* allocator,
                   MemoryKind kind, std::size_t bytes) {
    const Timeline* home = stream != nullptr ? &timeline_of(*stream) : nullptr;
    if (allocator == nullptr) {
        allocator = stream != nullptr
                        ? home->context()->find<Allocator>(Slot::pooled_memory)
                        : record_of(*context).root->find<Allocator>(slot_for(kind, false));
    }
    if (allocator == nullptr || bytes > largest_classed || is_forked_child() ||
        own_capture_count.load(std::memory_order_relaxed) != 0) [[unlikely]] {
        return nullptr;
    }
    const AllocatorImpl& impl = AllocatorAccess::impl(*allocator);
    if (impl.pool_number == 0 || impl.kind != kind ||
        impl.counters->keeps_sites.load(std::memory_order_relaxed) ||
        impl.is_in_borrowed_context.load(std::memory_order_relaxed)) [[unlikely]] {
        return nullptr;
    }
    Block* block = take_recent(impl.pool_number, home, round_to_class(bytes));
    if (home != nullptr && !home->is_lazy() && block != nullptr) [[unlikely]] {
        mark_inherited(*stream, *block);
    }
    return block;
}

std::shared_ptr<AllocatorImpl> make_pool(const ContextRef& context, MemoryKind kind,
                                         std::shared_ptr<UsageCounters> counters) {
    return std::make_shared<Pool>(context, kind, std::move(counters));
}

} // namespace ferrocu::detail
