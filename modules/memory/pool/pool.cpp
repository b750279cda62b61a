#include <ferrocu/try.hpp>

#include <cstdint>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.allocators;
import ferrocu.memory.arena;

namespace ferrocu::detail {
namespace {

/// Above this, rounding to a size class would waste whole pages.
constexpr std::size_t largest_classed = 16 * mib;

/// Larger pinned blocks go back to the system when they are dropped.
constexpr std::size_t largest_cached_pinned = 16 * mib;

/// A live block keeps each mapped piece that it touches, so pieces are as small as the driver
/// allows. But each costs driver calls, so blocks above this have an arena of their own, whose
/// pieces waste at most a sixteenth of them.
constexpr std::size_t largest_in_small_pieces = gib;
constexpr std::size_t small_piece = 2 * mib;
constexpr std::size_t large_piece = 32 * mib;

/// A pool that ends with work on more streams than this must allocate to list them.
constexpr std::size_t usual_fences = 16;

std::atomic<std::uint64_t> next_pool = 1;

/// A thread's number in the tables of shards. A new thread takes over that of one that has ended,
/// and so its warm shards.
class ThreadNumber {
public:
    ThreadNumber() noexcept {
        const std::scoped_lock lock(choosing);
        for (unsigned each = 1; each < users.size(); ++each) {
            value = users[each] < users[value] ? each : value;
        }
        ++users[value];
    }
    ThreadNumber(const ThreadNumber&) = delete;
    ThreadNumber& operator=(const ThreadNumber&) = delete;
    ~ThreadNumber() { --users[value]; }

    unsigned value = 0;

private:
    static inline SpinLock choosing;
    static inline std::array<std::atomic<unsigned>, ShardTable::thread_slots> users{};
};

/// The shard that this thread used last. Pool numbers are never reused and a pool keeps its shards,
/// so one that matches a live pool is safe to follow.
struct PoolUser {
    std::uint64_t pool = 0;
    const Timeline* home = nullptr;
    Shard* shard = nullptr;
    /// Its number in the tables of shards, once it has refilled one.
    unsigned thread = 0;
    bool has_number = false;
};
thread_local PoolUser pool_user;

class Pool final : public AllocatorImpl {
public:
    Pool(const ContextRef& root, MemoryKind memory, std::shared_ptr<UsageCounters> usage)
        : AllocatorImpl(root, memory, std::move(usage)) {
        pool_number = next_pool++;
        is_guarded = kind == MemoryKind::device && has_guards().value_or(true);
        if (kind == MemoryKind::pinned) {
            uncached_ = make_direct_allocator(context, kind, counters, [root](std::size_t bytes) {
                return allocate_raw(root, MemoryKind::pinned, bytes);
            });
        }
        ending_.job().run = [backings = backings_] { return Result<>(); };
        ending_.job().after.reserve(usual_fences);
    }

    ~Pool() override {
        *backings_ = {std::move(arenas_[0].backing), std::move(arenas_[1].backing)};
        backings_.reset();
        try {
            add_fences(ending_.job().after);
            ending_.start();
        } catch (const std::bad_alloc&) {
            // Nothing could tell when the GPU is done with the memory.
            ending_.leak();
        }
    }

    /// A block that this thread's shard has at hand, or null.
    [[gnu::always_inline]] Block* take(const Timeline* home, std::size_t size) {
        PoolUser& user = pool_user;
        if (user.pool != pool_number || user.home != home) [[unlikely]] {
            Shard* shard = arenas_[0].shards.find(home, user.thread);
            if (shard == nullptr || !user.has_number) {
                return nullptr;
            }
            user.pool = pool_number;
            user.home = home;
            user.shard = shard;
        }
        return user.shard->take(home, size);
    }

    Result<Block*> allocate(const Stream* stream, std::size_t bytes) override {
        if (uncached_ && bytes > largest_cached_pinned) {
            return uncached_->allocate(stream, bytes);
        }
        if ((is_in_borrowed_context.load(std::memory_order_relaxed) && !context->is_alive()) ||
            context->is_known_to_have_ended()) [[unlikely]] {
            return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "allocate");
        }
        const std::size_t size = block_size_for(bytes);
        const Timeline* home = stream != nullptr ? &timeline_of(*stream) : nullptr;
        Block* block = nullptr;
        if (size <= largest_in_small_pieces) {
            block = take(home, size);
        } else if (Shard* shard = arenas_[1].shards.find(home, pool_user.thread)) {
            block = shard->take(home, size);
        }
        return block != nullptr ? block : refill(stream, size);
    }

    static std::size_t block_size_for(std::size_t bytes) noexcept {
        return bytes > largest_classed ? round_up(bytes, block_alignment) : round_to_class(bytes);
    }

    Result<> trim() override { return trim_to(0); }

    void poll_dropped() override {
        const std::scoped_lock lock(mutex_);
        for_each_shard([](Shard& shard) { shard.reuse_finished(); });
    }

    IdleMemory hold_idle() override {
        IdleMemory idle{std::unique_lock(mutex_, std::try_to_lock), {}};
        for (Arena& arena : arenas_) {
            if (idle.lock) {
                arena.list_idle(idle.regions);
            }
        }
        return idle;
    }

    void wait_for_dropped() override {
        for (const Fence& fence : fences()) {
            // A stream that is being captured cannot be waited for, so its memory stays cached.
            [[maybe_unused]] const auto waited = fence.timeline->wait(fence.point);
        }
    }

    Result<> apply_cache_limit() override {
        FERROCU_TRY(trim_to(counters->cache_limit));
        // Live blocks may keep the rest, and then trying again at each drop would gain nothing.
        const std::size_t left = counters->cached();
        if (left <= counters->cache_limit) {
            return {};
        }
        counters->untrimmable = left;
        return guard_host_heap([&] {
            std::vector<Fence> after = fences();
            std::erase_if(
                after, [](const Fence& fence) { return fence.timeline->lacks_mark(fence.point); });
            if (!after.empty()) {
                schedule_trim(is_awaiting_gpu_, std::move(after));
            }
            return Result<>();
        });
    }

    void cache_overflowed() noexcept override {
        // If it fails, the next drop tries again.
        unless_heap_is_full([&] {
            schedule_trim(is_trim_due_, {});
            return true;
        });
    }

    void open() override {
        is_in_borrowed_context = !context->is_opened_by_user && !context->is_owned;
        const std::scoped_lock lock(mutex_);
        if (handles_++ == 0) {
            for_each_shard([&](Shard& shard) { shard.open(shared_from_this()); });
        }
    }

    void close() override {
        bool has_live_blocks = false;
        {
            const std::scoped_lock lock(mutex_);
            if (--handles_ != 0) {
                return;
            }
            for_each_shard([&](Shard& shard) {
                shard.close();
                has_live_blocks |= shard.stats().in_use != 0;
            });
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
        for_each_shard([&](Shard& shard) { sum += shard.stats().unreported; });
        return sum;
    }

private:
    void for_each_shard(FunctionRef<void(Shard&)> visit) {
        for (Arena& arena : arenas_) {
            for (Shard& shard : arena.shards.active()) {
                visit(shard);
            }
        }
    }

    void add_fences(std::vector<Fence>& all) {
        const std::scoped_lock lock(mutex_);
        for_each_shard([&](Shard& shard) { shard.add_fences(all); });
    }

    std::vector<Fence> fences() {
        std::vector<Fence> all;
        add_fences(all);
        return all;
    }

    Result<> trim_to(std::size_t kept) {
        return guard_host_heap([&]() -> Result<> {
            const std::scoped_lock lock(mutex_);
            counters->untrimmable = 0;
            // Large pieces first, as they take the fewest calls.
            for (Arena* arena : {&arenas_[1], arenas_.data()}) {
                const std::size_t cached = counters->cached();
                FERROCU_TRY(arena->trim(kept == 0 ? SIZE_MAX : cached - std::min(cached, kept)));
            }
            return {};
        });
    }

    /// Applies the cache's limit once the fences are passed, unless that is arranged already.
    void schedule_trim(std::atomic<bool>& is_scheduled, std::vector<Fence> after) {
        if (is_scheduled) {
            return;
        }
        Release job{.context = context, .after = std::move(after)};
        job.run = [weak = weak_from_this(), flag = &is_scheduled]() -> Result<> {
            const auto pool = weak.lock();
            if (!pool) {
                return {};
            }
            *flag = false;
            return pool->apply_cache_limit();
        };
        if (!is_scheduled.exchange(true)) {
            release(std::move(job));
        }
    }

    [[gnu::noinline]] Result<Block*> refill(const Stream* stream, std::size_t size) {
        FERROCU_TRY(check_stream(stream));
        // This fails in a host callback, which must not take the lock: its holder may be waiting
        // for that callback.
        const auto scope = FERROCU_TRY(context->enter());
        drain(Drain::if_due);
        Timeline* home = stream != nullptr ? &timeline_of(*stream) : nullptr;
        PoolUser& user = pool_user;
        if (!std::exchange(user.has_number, true)) {
            thread_local const ThreadNumber number;
            user.thread = number.value;
        }
        user.pool = 0;
        Arena& arena = arenas_[size <= largest_in_small_pieces ? 0 : 1];
        const auto attempt = [&](bool may_grow) {
            const std::scoped_lock lock(mutex_);
            return arena.refill(arena.shard_for(home, user.thread), size, may_grow);
        };
        if (kind == MemoryKind::pinned && has_too_much_dropped()) {
            if (Block* cached = FERROCU_TRY(attempt(false))) {
                return cached;
            }
            limit_dropped_host_memory();
        }
        return attempt(true);
    }

    using Backings = std::array<std::shared_ptr<Backing>, 2>;

    std::shared_ptr<AllocatorImpl> uncached_;
    std::array<Arena, 2> arenas_{Arena(*this, small_piece), Arena(*this, large_piece)};
    std::mutex mutex_;
    unsigned handles_ = 0;
    std::atomic<bool> is_trim_due_ = false;
    std::atomic<bool> is_awaiting_gpu_ = false;
    ReleaseOnDrop ending_{Release()};
    std::shared_ptr<Backings> backings_ = std::make_shared<Backings>();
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
    AllocatorImpl& impl = AllocatorAccess::impl(*allocator);
    if (impl.pool_number == 0 || impl.is_guarded || impl.kind != kind ||
        impl.counters->keeps_sites.load(std::memory_order_relaxed) ||
        impl.is_in_borrowed_context.load(std::memory_order_relaxed)) [[unlikely]] {
        return nullptr;
    }
    Block* block = nullptr;
    try {
        block = static_cast<Pool&>(impl).take(home, round_to_class(bytes));
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
    if (home != nullptr && !home->is_lazy() && block != nullptr) [[unlikely]] {
        mark_inherited(*stream, *block);
    }
    return block;
}

bool is_pooled(const Block& block) noexcept {
    return dynamic_cast<const Shard*>(block.owner) != nullptr;
}

std::size_t pooled_cut_for(const Block& block, std::size_t bytes) noexcept {
    return std::min(block.size, Shard::least_cut(block.size, Pool::block_size_for(bytes)));
}

void cut_pooled(Block& block, std::size_t size) {
    auto& shard = *static_cast<Shard*>(block.owner);
    shard.cut(block, size);
    if (shard.is_guarded) {
        annotate(block, size);
    }
}

std::shared_ptr<AllocatorImpl> make_pool(const ContextRef& context, MemoryKind kind,
                                         std::shared_ptr<UsageCounters> counters) {
    return std::make_shared<Pool>(context, kind, std::move(counters));
}

} // namespace ferrocu::detail
