#include <ferrocu/try.hpp>

import ferrocu.memory.arena;

namespace ferrocu::detail {
namespace {

/// The least that a shard takes at a time, so that small blocks seldom need the pool's lock.
constexpr std::size_t least_extent = 256 * kib;

/// Shards may keep this much, or a sixteenth of the pool, before it takes memory from them to
/// avoid growing. With no slack, two streams would pass one block back and forth.
constexpr std::size_t least_slack = 16 * mib;

/// Work on a larger block takes longer than passing it from shard to shard.
constexpr std::size_t largest_allowance = 16 * mib;

/// Growing by a fraction of the pool, up to this, makes growth rare.
constexpr std::size_t most_headroom = 256 * mib;

/// How much a shard takes when it needs `size`. Blocks do not merge across shards, so the fewer
/// the boundaries, the better.
std::size_t extent_for(Shard& shard, std::size_t size) {
    const auto stats = shard.stats();
    return round_up(std::max({size, least_extent, (stats.in_use + stats.cached) / 8}),
                    block_alignment);
}

} // namespace

Result<Block*> Arena::refill(Shard& shard, std::size_t size, bool may_grow) {
    take_returned();
    shard.reuse_finished(Shard::Polling::for_a_batch);
    // It needed what was taken from it. Without this, many streams in turn would take each other's
    // memory for ever.
    if (std::exchange(shard.was_reclaimed, false) && size <= largest_allowance) {
        shard.allowance =
            std::min(shard.allowance + std::max(size, least_extent), largest_allowance);
    }
    // More than one round only if threads that share the shard take what we add.
    for (;;) {
        Block* block = shard.take(shard.home.get(), size);
        if (block != nullptr) {
            return block;
        }
        if (assign_range(shard, size)) {
            continue;
        }
        if (pool_.kind == MemoryKind::pinned) {
            // Pinning more takes milliseconds, so a few dropped blocks are worth asking about, and
            // the parts of a chunk are worth joining.
            shard.give_unused(shared_);
            if (assign_range(shard, size)) {
                continue;
            }
        }
        shard.flush();
        if (block = shard.take(shard.home.get(), size); block != nullptr) {
            return block;
        }
        if (!reclaim(shard, size)) {
            if (!may_grow) {
                return nullptr;
            }
            FERROCU_TRY(grow_or_remap(shard, size));
        }
    }
}

/// Moves a range that holds `size` from the shared heap to the shard.
bool Arena::assign_range(Shard& shard, std::size_t size) {
    Block* block = shared_.take(size, extent_for(shard, size));
    if (block != nullptr) {
        shard.add(shared_, block);
    }
    return block != nullptr;
}

/// Finds `size` for the shard in the others' free memory, if they have enough to spare.
bool Arena::reclaim(Shard& shard, std::size_t size) {
    std::vector<std::pair<std::size_t, Shard*>> by_cache;
    std::size_t spare = shared_.free_bytes();
    // Not the counters' figure, which has the large pinned blocks too.
    std::size_t held = spare;
    for (Shard& each : shards.active()) {
        const auto stats = each.stats();
        held += stats.cached + stats.in_use;
        if (stats.cached > each.allowance) {
            by_cache.emplace_back(stats.cached, &each);
            spare += stats.cached;
        }
    }
    if (shards.active().size() == 1 || spare < std::max(least_slack, held / 16)) {
        return false;
    }
    std::sort(by_cache.begin(), by_cache.end(), std::greater());
    for (const auto& [cached, other] : by_cache) {
        if (other != &shard && cached >= size &&
            other->offer(shared_, size, extent_for(shard, size))) {
            other->was_reclaimed = true;
            return assign_range(shard, size);
        }
    }
    // Redistributing all free ranges fragments a busy pool, so it waits until half is free.
    if (spare <= held / 2) {
        return false;
    }
    for (const auto& [cached, other] : by_cache) {
        other->give_unused(shared_);
        other->was_reclaimed = other != &shard;
    }
    return assign_range(shard, size);
}

Result<> Arena::grow(Shard& shard, std::size_t size, std::size_t least) {
    shared_.prepare();
    const Range added = FERROCU_TRY(backing->grow(size, least, [&](std::uint64_t address) {
        const std::size_t shared = shared_.free_below(address);
        return shared + shard.free_below(address - shared);
    }));
    Block* joined = shared_.add(added);
    // It may hold the request only together with the shard's free memory below it.
    if (joined->size < size || !assign_range(shard, size)) {
        shard.add(shared_, joined);
    }
    return {};
}

Result<> Arena::grow_or_remap(Shard& shard, std::size_t size) {
    if (!backing) {
        FERROCU_TRY(default_cache_limit(pool_.kind));
        backing = FERROCU_TRY(make_backing(pool_, piece_));
    }
    const UsageCounters& counters = *pool_.counters;
    const auto is_full = [](const Result<>& result) {
        return !result && result.error().kind() == ErrorKind::out_of_memory;
    };
    const std::size_t least =
        std::min({counters.reserved / 64, most_headroom, counters.cache_limit.load()});
    Result<> grown = grow(shard, size, least);
    if (is_full(grown)) {
        grown = grow(shard, size, 0);
    }
    if (grown) {
        return {};
    }
    collect_all();
    if (assign_range(shard, size)) {
        return {};
    }
    // The memory is there, but in ranges that are too short. Freeing no more of it than is needed
    // keeps the rest of the cache warm.
    if (is_full(grown) && shared_.free_bytes() >= size) {
        FERROCU_TRY(free_shared(size));
        grown = grow(shard, size, 0);
    }
    return grown;
}

/// A borrowed stream's last blocks may need a wait for the whole context, which can be long in
/// coming. They wait as a release, so that they keep no shard and cost no time.
void Arena::empty(Shard& abandoned) {
    abandoned.give_unused(shared_);
    if (!abandoned.awaits_mark()) {
        return;
    }
    const auto ranges = std::make_shared<std::vector<Range>>();
    const ReleaseOnDrop returning(
        {.after = {abandoned.last_drop()}, .run = [ranges, to = returned_, mapped = backing] {
             const std::scoped_lock lock(to->mutex);
             to->ranges.insert(to->ranges.end(), ranges->begin(), ranges->end());
             return Result<>();
         }});
    Heap left;
    abandoned.give_all(left);
    for (const Block* block : left.free_blocks()) {
        ranges->push_back({block->address, block->size});
    }
}

void Arena::take_returned() {
    const std::scoped_lock lock(returned_->mutex);
    for (auto& ranges = returned_->ranges; !ranges.empty(); ranges.pop_back()) {
        shared_.add(ranges.back());
    }
}

void Arena::list_idle(std::vector<Region>& regions) {
    collect_all();
    for (const Block* block : shared_.free_blocks()) {
        regions.push_back({block->address, block->size});
    }
}

void Arena::collect_all() {
    take_returned();
    for (Shard& shard : shards.active()) {
        shard.give_unused(shared_);
    }
}

/// The shortest ranges go first, since they fit the fewest requests.
Result<> Arena::free_shared(std::size_t wanted) {
    std::vector<Block*> blocks = shared_.free_blocks();
    std::sort(blocks.begin(), blocks.end(),
              [](const Block* one, const Block* other) { return one->size < other->size; });
    for (auto block = blocks.begin(); block != blocks.end() && wanted != 0; ++block) {
        shared_.prepare();
        Range freed;
        const auto forget = gsl::finally([&] { shared_.cut_out(*block, freed); });
        FERROCU_TRY(backing->shrink({(*block)->address, (*block)->size}, wanted, freed));
        wanted -= std::min(wanted, freed.size);
    }
    return {};
}

Result<> Arena::trim(std::size_t wanted) {
    collect_all();
    return free_shared(wanted);
}

} // namespace ferrocu::detail
