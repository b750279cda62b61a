#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// The target's own context was checked on entry. A buffer's is checked too, since the driver
/// reuses a destroyed context's addresses.
[[gnu::always_inline]] inline Result<> check_context(const Block& block, Operation& operation) {
    if (const ContextRecord* owner = block.owner->context->root; owner != &operation.root)
        [[unlikely]] {
        operation.spans_contexts = true;
        if (!owner->is_alive()) {
            return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "use a buffer");
        }
    }
    return {};
}

void note_write(const Region& region) noexcept {
    const auto set = [](std::atomic<bool>& flag) {
        if (!flag.load(std::memory_order_relaxed)) {
            flag.store(true, std::memory_order_relaxed);
        }
    };
    if (region.access != Access::read) {
        set(region.block->may_be_written);
    }
    if (region.access == Access::write && !region.is_held) {
        set(region.block->was_written);
    }
}

/// A use that this thread has recorded, and that had nothing to wait for. A loop repeats it until
/// somebody waits for the stream, and then needs no lock. After a launch, a lock would wait until
/// the launch's own writes had reached the GPU.
struct RecentUse {
    const Block* block = nullptr;
    std::uint64_t timeline = 0;
    Point point = 0;
    std::uint64_t address = 0;
    std::size_t bytes = 0;
    std::uint32_t generation = 0;
    std::uint32_t version = 0;
    Access access = Access::none;
};
thread_local std::array<RecentUse, 13> recent_uses;

RecentUse& recent_use_of(std::array<RecentUse, 13>& recent, const Region& region) noexcept {
    return recent[(reinterpret_cast<std::uintptr_t>(region.block) + region.address) %
                  recent.size()];
}

/// Says whether the stream takes the block back from another.
bool record_ordered(Timeline& timeline, Point point, const Region& region,
                    std::vector<Fence>& conflicts) {
    const std::size_t earlier = conflicts.size();
    const auto [version, is_again] = record_use(timeline, point, region, &conflicts);
    // These are the uses for which `order_queued` has nothing else to do.
    if (conflicts.empty() && !region.is_held && !region.block->is_awaited &&
        region.kind != MemoryKind::pageable &&
        region.block->owner->context->root == timeline.context()->root) {
        recent_use_of(recent_uses, region) = {region.block,   timeline.serial(), point,
                                              region.address, region.bytes,      region.generation,
                                              version,        region.access};
    }
    return is_again && conflicts.size() > earlier;
}

/// A call with no stream is on this one, and so follows the user's work there.
bool is_default_stream(const Timeline& timeline, const ContextRecord& root) noexcept {
    return timeline.is_lazy() && is_special(timeline.stream()) && timeline.context()->root == &root;
}

void find_conflicts(const Region& region, std::vector<Fence>& fences) {
    const Region ordered = for_ordering(region);
    find_uses(*region.block, [&](const Footprint& used) { return used.conflict(ordered); }, fences);
}

} // namespace

bool touches_host_range(std::span<const Region> regions, Access access) noexcept {
    return std::any_of(regions.begin(), regions.end(), [&](const Region& region) {
        return region.kind == MemoryKind::pageable && region.access == access;
    });
}

bool is_repeated(const Timeline& timeline, std::span<const Region> regions, Point point) noexcept {
    auto& all = recent_uses;
    const std::uint64_t serial = timeline.serial();
    for (const Region& region : regions) {
        if (region.block == nullptr) {
            if (region.kind == MemoryKind::pageable && timeline.has_history()) {
                return false;
            }
            continue;
        }
        const RecentUse& recent = recent_use_of(all, region);
        if (recent.block != region.block || recent.timeline != serial || recent.point != point ||
            recent.address != region.address || recent.bytes != region.bytes ||
            recent.access != region.access || recent.generation != region.generation ||
            region.is_held ||
            recent.version != region.block->use_version.load(std::memory_order_relaxed)) {
            return false;
        }
    }
    return true;
}

Result<> order_blocking(Operation& operation, std::span<const Region> regions) {
    std::vector<Fence> fences;
    for (const Region& region : regions) {
        if (region.block == nullptr) {
            continue;
        }
        Block& block = *region.block;
        FERROCU_TRY(check_context(block, operation));
        note_write(region);
        const auto& home = block.owner->home;
        if (home && !home->has_passed(block.inherited)) {
            fences.push_back({home, block.inherited});
        }
        if (for_ordering(region).access == Access::none) {
            continue;
        }
        if (const auto own = block.is_exposed ? home_of(block) : nullptr;
            own && own->is_exposed() && !is_default_stream(*own, operation.root)) {
            FERROCU_TRY(own->wait_for_tail());
        }
        find_uses(block, [](const Footprint& used) { return used.latest_ordered(); }, fences);
    }
    FERROCU_TRY(wait_for(fences));
    return refuse_capture(operation.stream, "use the default stream",
                          "it would join a capture; pass a stream");
}

Result<> order_queued(const StreamTarget& target, Operation& operation,
                      std::span<const Region> regions, Point point) {
    Timeline& timeline = *target.timeline;
    std::vector<Fence> conflicts;
    std::vector<Fence> before_host;
    bool takes_back = false;
    for (const Region& region : regions) {
        if (region.block == nullptr) {
            continue;
        }
        const Block& block = *region.block;
        FERROCU_TRY(check_context(block, operation));
        note_write(region);
        if (const auto& home = block.owner->home;
            home && home.get() != &timeline && !home->has_passed(block.inherited)) [[unlikely]] {
            conflicts.push_back({home, block.inherited});
        }
        // The host may touch a host range itself, ahead of this stream's earlier work too.
        if (region.kind == MemoryKind::pageable) [[unlikely]] {
            find_conflicts(region, before_host);
        }
        if (point != 0 && !target.is_queued) [[likely]] {
            takes_back |= record_ordered(timeline, point, region, conflicts);
        } else if (point != 0) {
            record_use(timeline, point, region);
        } else if (!target.is_queued) {
            find_conflicts(region, conflicts);
        }
    }
    if (!before_host.empty()) [[unlikely]] {
        FERROCU_TRY(wait_for(before_host));
    }
    // The latest use is most often the last, and a wait for it then implies the rest.
    for (; !conflicts.empty(); conflicts.pop_back()) {
        const Fence& conflict = conflicts.back();
        const bool is_new = FERROCU_TRY(timeline.follow(*conflict.timeline, conflict.point));
        operation.will_hand_over |= is_new && takes_back;
        operation.has_conflicts = true;
    }
    return timeline.has_history() && target.host_rule == HostRule::finished &&
                   touches_host_range(regions, Access::read)
               ? timeline.wait_for_calls()
               : Result<>();
}

void record_queued(const Operation& operation, std::span<const Region> regions, Point recorded) {
    Timeline& timeline = *operation.timeline;
    Point point = 0;
    bool is_awaited = false;
    for (const Region& region : regions) {
        if (region.block != nullptr) {
            point = point != 0 ? point : timeline.record_use();
            is_awaited |= region.block->is_awaited;
            if (point != recorded) {
                record_use(timeline, point, region);
            }
            if (operation.has_conflicts && region.access == Access::write) [[unlikely]] {
                forget_overwritten(timeline, region);
            }
        }
    }
    if (is_awaited || operation.will_hand_over) [[unlikely]] {
        timeline.mark();
    }
}

Result<> submit_captured(const StreamTarget& target, Operation& operation,
                         std::span<const Region> regions,
                         FunctionRef<Result<>(Operation&)> enqueue) {
    const auto& capture = operation.capture = CaptureRecord::of(target.stream);
    if (!capture || !capture->is_own()) {
        target.timeline->note_capture();
    }
    for (const Region& region : regions) {
        if (region.block == nullptr) {
            continue;
        }
        FERROCU_TRY(check_context(*region.block, operation));
        // Noted work may have been queued before the capture began. Another's graph is often
        // launched on the stream that it was captured on.
        if (target.is_queued || (target.timeline->is_lazy() && !(capture && capture->is_own()))) {
            record_use(*target.timeline, target.timeline->now(), region.as(Access::none));
        }
    }
    if (capture && !target.is_queued) {
        FERROCU_TRY(capture->order(target.stream, regions));
    }
    Result<> result = enqueue(operation);
    Result<> recorded = capture ? capture->record(target.stream, regions) : Result<>();
    return result ? std::move(recorded) : std::move(result);
}

} // namespace ferrocu::detail
