#include <ferrocu/try.hpp>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// A block tells this many streams apart. The rest share one use, which has no timeline.
constexpr std::size_t most_streams = 64;

/// For each stream, the latest point at which a block had no room for its use. A use with no
/// timeline stands for all of these.
class Overflow {
public:
    void add(Timeline& timeline, Point point) {
        // Nothing else may keep a borrowed stream's timeline until its work is done.
        if (!timeline.is_lazy()) {
            release({.after = {{timeline.shared_from_this(), point}}});
        }
        const std::scoped_lock lock(mutex_);
        if (streams_.size() >= next_prune_) {
            std::erase_if(streams_, [](const auto& entry) { return entry.second.first.expired(); });
            next_prune_ = 2 * streams_.size();
        }
        auto& [stream, latest] = streams_[timeline.serial()];
        stream = timeline.weak_from_this();
        latest = std::max(latest, point);
    }

    void list(std::vector<Fence>& fences) {
        const std::scoped_lock lock(mutex_);
        for (const auto& [serial, entry] : streams_) {
            if (auto timeline = entry.first.lock()) {
                fences.push_back({std::move(timeline), entry.second});
            }
        }
    }

private:
    std::mutex mutex_;
    std::map<std::uint64_t, std::pair<std::weak_ptr<Timeline>, Point>> streams_;
    std::size_t next_prune_ = 0;
};

void append_fence(const Use& use, Point point, std::vector<Fence>& fences) {
    if (point != 0 && !use.timeline) [[unlikely]] {
        process_wide<Overflow>().list(fences);
    } else if (point != 0 && !use.timeline->has_passed(point)) {
        fences.push_back({use.timeline, point});
    }
}

/// Adds the first use on a stream, and says if there was room to name it. Finished ones move to
/// `dropped`, since the last reference to a timeline must not end under the block's lock.
[[gnu::noinline]] bool add_stream(Block& block, Timeline& timeline, Point point,
                                  const Region& region, std::vector<Use>& dropped) {
    std::vector<Use>& uses = block.uses;
    for (std::size_t i = uses.size(); i-- > 0;) {
        if (uses[i].is_finished() && !uses[i].is_home) {
            std::swap(uses[i], uses.back());
            dropped.push_back(std::move(uses.back()));
            uses.pop_back();
        }
    }
    block.has_uses = true;
    if (uses.size() < most_streams) {
        uses.emplace_back(Use{timeline.shared_from_this(), {}}).footprint.add(region, point);
        return true;
    }
    auto shared =
        std::find_if(uses.begin(), uses.end(), [](const Use& use) { return !use.timeline; });
    (shared != uses.end() ? *shared : uses.emplace_back()).footprint.add(region, 1);
    return false;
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

std::uint32_t record_use(Timeline& timeline, Point point, const Region& region,
                         std::vector<Fence>* conflicts) {
    Block& block = *region.block;
    const Region ordered = for_ordering(region);
    std::vector<Use> dropped_after_unlocking;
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
    const bool is_named =
        is_recorded || add_stream(block, timeline, point, ordered, dropped_after_unlocking);
    // A read that is ordered makes a writer's stream move on to a new point, which says enough.
    if (block.uses.size() > 1 && ordered.access != Access::none &&
        (ordered.access != Access::read || conflicts == nullptr)) {
        ++block.use_version;
    }
    const std::uint32_t version = block.use_version.load(std::memory_order_relaxed);
    if (!is_named) {
        lock.unlock();
        process_wide<Overflow>().add(timeline, point);
    }
    return version;
}

void add_home(Block& block, Timeline& home) {
    const std::scoped_lock lock(block.lock);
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

void prune_uses(Block& block, Point end, bool was_exposed) {
    for (Use& use : block.uses) {
        if (std::exchange(use.is_home, false) && use.timeline->is_exposed()) {
            use.footprint.add({}, use.timeline->end_of_use(was_exposed));
        }
    }
    std::vector<Fence> overflowed;
    std::erase_if(block.uses, [&](const Use& use) {
        if (!use.timeline) {
            append_fence(use, 1, overflowed);
        }
        return !use.timeline || use.is_finished() ||
               (use.timeline == block.owner->home && use.footprint.latest() <= end);
    });
    for (Fence& fence : overflowed) {
        block.uses.emplace_back(Use{std::move(fence.timeline), {}}).footprint.add({}, fence.point);
    }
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

void release_waiting(Block& block, Stalls stalls, const std::function<Result<>()>& run) noexcept {
    block.is_revoked = true;
    const bool may_wait = !should_leak() && may_call_driver();
    std::vector<Fence> fences = unfinished_uses(block);
    // There is no later chance, so whatever fails here gets its second try at once.
    if (may_wait && (wait_for(fences) || wait_for(fences))) {
        fences.clear();
    }
    release({.context = block.owner->context,
             .after = std::move(fences),
             .stalls = may_wait ? Stalls::never : stalls,
             .run = [run] { return run().or_else([&](const CudaError&) { return run(); }); }});
    if (may_wait) {
        drain(Drain::now);
    }
}

} // namespace ferrocu::detail
