#include <ferrocu/try.hpp>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Up to this many streams, keeping a use is cheaper than making it again.
constexpr std::size_t few_streams = 4;

/// Other code waits for its streams and destroys them without telling us. So from this many on,
/// each new stream of a block asks about two borrowed ones, which clears them as fast as they come.
constexpr std::size_t many_streams = 32;

void append_fence(const Use& use, Point point, std::vector<Fence>& fences) {
    if (point != 0 && !use.timeline->has_passed(point)) {
        fences.push_back({use.timeline, point});
    }
}

/// Moves the uses that are over to `dropped`, since the last reference to a timeline must not end
/// under the block's lock.
template <class Predicate>
void drop_uses(Block& block, std::vector<Use>& dropped, const Predicate& is_over) {
    std::vector<Use>& uses = block.uses;
    for (std::size_t i = uses.size(); i-- > 0;) {
        if (!uses[i].is_home && is_over(uses[i])) {
            std::swap(uses[i], uses.back());
            dropped.push_back(std::move(uses.back()));
            uses.pop_back();
        }
    }
}

/// What a new stream leaves to do once the block is unlocked.
struct AfterUnlocking {
    std::vector<Use> dropped;
    std::vector<Fence> to_poll;
};

/// Adds the first use on a stream.
[[gnu::noinline]] void add_stream(Block& block, Timeline& timeline, Point point,
                                  const Region& region, AfterUnlocking& later) {
    std::vector<Use>& uses = block.uses;
    drop_uses(block, later.dropped, [](const Use& use) { return use.is_finished(); });
    for (std::size_t i = 0; i < 2 && uses.size() >= many_streams; ++i) {
        const Use& use = uses[(2 * timeline.serial() + i) % uses.size()];
        if (!use.timeline->is_lazy()) {
            later.to_poll.push_back({use.timeline, use.footprint.latest()});
        }
    }
    block.owner->expect_uses(uses.size() + 1);
    block.has_uses = true;
    uses.emplace_back(Use{timeline.shared_from_this(), {}}).footprint.add(region, point);
}

} // namespace

Result<> check_alive(std::span<const Region> regions) {
    for (const Region& region : regions) {
        if (region.block == nullptr) {
            continue;
        }
        if (region.is_held) [[unlikely]] {
            if (region.block->is_revoked) {
                return fail(ErrorKind::expired, "launch a graph",
                            "it uses a vector that has moved since, or a registration or an IPC "
                            "import that has ended");
            }
        } else if (region.block->generation.load(std::memory_order_relaxed) != region.generation)
            [[unlikely]] {
            return fail(ErrorKind::expired, concat("use a span of ", format_size(region.bytes)),
                        "its buffer was dropped, or its memory has moved");
        }
    }
    return {};
}

RecordedUse record_use(Timeline& timeline, Point point, const Region& region,
                       std::vector<Fence>* conflicts) {
    Block& block = *region.block;
    const Region ordered = for_ordering(region);
    AfterUnlocking later;
    std::unique_lock lock(block.lock);
    bool is_recorded = false;
    for (Use& use : block.uses) {
        if (use.timeline.get() == &timeline) {
            use.footprint.add(ordered, point, timeline.passed());
            is_recorded = true;
        } else if (conflicts != nullptr && !use.is_finished()) {
            append_fence(use, use.footprint.conflict(ordered), *conflicts);
        }
    }
    if (!is_recorded) {
        add_stream(block, timeline, point, ordered, later);
    }
    // A read that is ordered makes a writer's stream move on to a new point, which says enough.
    if (block.uses.size() > 1 && ordered.access != Access::none &&
        (ordered.access != Access::read || conflicts == nullptr)) {
        ++block.use_version;
    }
    const std::uint32_t version = block.use_version.load(std::memory_order_relaxed);
    lock.unlock();
    for (const Fence& fence : later.to_poll) {
        [[maybe_unused]] const bool is_finished = fence.timeline->poll(fence.point);
    }
    return {version, is_recorded};
}

void forget_overwritten(const Timeline& timeline, const Region& written) {
    Block& block = *written.block;
    const History before = timeline.history();
    std::vector<Use> dropped_after_unlocking;
    const std::scoped_lock lock(block.lock);
    if (block.uses.size() > few_streams && for_ordering(written).access == Access::write) {
        drop_uses(block, dropped_after_unlocking, [&](const Use& use) {
            return use.timeline.get() != &timeline && use.footprint.is_within(written) &&
                   use.footprint.latest() <= before.point_of(use.timeline->serial());
        });
    }
}

void add_home(Block& block, Timeline& home) {
    const std::scoped_lock lock(block.lock);
    if (std::any_of(block.uses.begin(), block.uses.end(),
                    [&](const Use& use) { return use.is_home && use.timeline.get() == &home; })) {
        return;
    }
    block.owner->expect_uses(block.uses.size() + 1);
    block.uses.push_back({home.shared_from_this(), {}, true});
    block.has_uses = true;
}

std::shared_ptr<Timeline> home_of(Block& block) {
    if (block.owner->home) {
        return block.owner->home;
    }
    const std::scoped_lock lock(block.lock);
    const auto use = std::find_if(block.uses.begin(), block.uses.end(),
                                  [](const Use& each) { return each.is_home; });
    return use != block.uses.end() ? use->timeline : nullptr;
}

void find_uses(Block& block, FunctionRef<Point(const Footprint&)> pick,
               std::vector<Fence>& fences) {
    const std::scoped_lock lock(block.lock);
    for (const Use& use : block.uses) {
        append_fence(use, pick(use.footprint), fences);
    }
}

std::vector<Fence> unfinished_uses(Block& block) {
    std::vector<Fence> fences;
    if (const auto& home = block.owner->home) {
        fences.push_back({home, block.inherited});
    }
    find_uses(block, [](const Footprint& footprint) { return footprint.latest(); }, fences);
    return fences;
}

void prune_uses(Block& block, Point end, bool was_exposed) noexcept {
    for (Use& use : block.uses) {
        if (std::exchange(use.is_home, false) && use.timeline->is_exposed()) {
            use.footprint.add({}, use.timeline->end_of_use(was_exposed));
        }
    }
    std::erase_if(block.uses, [&](const Use& use) {
        return use.is_finished() ||
               (use.timeline == block.owner->home && use.footprint.latest() <= end);
    });
    block.has_uses = !block.uses.empty();
}

Result<> wait_for(std::span<const Fence> fences) {
    for (const Fence& fence : fences) {
        // Unlike a wait, a poll succeeds for a stream whose context has ended.
        if (!fence.timeline->poll(fence.point)) {
            FERROCU_TRY(fence.timeline->wait(fence.point));
        }
    }
    return {};
}

AwaitedOwner::AwaitedOwner(const Release& ends, std::uint64_t address, std::size_t size)
    : SingleOwner({.context = ends.context}, address, size), ending_(ends),
      fences_(&ending_.job().after) {
    // There is no later chance, so whatever fails in the drop gets its second try at once.
    ending_.job().run = [run = ends.run] {
        return run().or_else([&](const CudaError&) { return run(); });
    };
    block.is_watched = block.is_awaited = true;
}

void AwaitedOwner::expect_uses(std::size_t count) {
    SingleOwner::expect_uses(count);
    if (fences_ != nullptr) {
        fences_->reserve(std::bit_ceil(count));
    }
}

void AwaitedOwner::dropped(Block& /*same*/) noexcept {
    block.is_revoked = true;
    std::vector<Fence>& fences = ending_.job().after;
    {
        const std::scoped_lock lock(block.lock);
        fences_ = nullptr;
    }
    find_uses(block, [](const Footprint& footprint) { return footprint.latest(); }, fences);
    const bool may_wait = !should_leak() && may_call_driver();
    for (int tries = 0; may_wait && tries < 2; ++tries) {
        if (unless_heap_is_full([&] { return wait_for(fences).has_value(); })) {
            fences.clear();
        }
    }
    if (may_wait) {
        ending_.job().stalls = Stalls::never;
    }
    ending_.start();
    if (may_wait) {
        drain(Drain::now);
    }
}

} // namespace ferrocu::detail
