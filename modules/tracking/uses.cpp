#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

std::atomic<unsigned> capture_count = 0;

struct Captures {
    std::mutex mutex;
    std::map<std::uint64_t, CapturedBlocks*> by_id;
};

/// Adds the regions to the stream's capture, if it is in one of ours.
bool add_to_capture(CUstream stream, std::span<const Region> regions) {
    auto& [mutex, by_id] = process_wide<Captures>();
    const std::scoped_lock lock(mutex);
    const auto id = capture_of(stream);
    const auto found = id ? by_id.find(*id) : by_id.end();
    if (found == by_id.end()) {
        return false;
    }
    for (const Region& region : regions) {
        found->second->add(region);
    }
    return true;
}

/// Whether this thread has just recorded the same use, as it has when nobody waited for the stream
/// in between. That spares the block's lock, whose atomic write would wait until a launch's own
/// writes have reached the GPU.
bool is_recorded(const Timeline& timeline, Point point, const Region& region) noexcept {
    struct Use {
        const Block* block = nullptr;
        std::uint32_t generation = 0;
        std::uint64_t timeline = 0;
        Point point = 0;

        bool operator==(const Use&) const = default;
    };
    thread_local std::array<Use, 13> recent;
    const Use use{region.block, region.generation, timeline.serial(), point};
    return std::exchange(recent[reinterpret_cast<std::uintptr_t>(use.block) % recent.size()],
                         use) == use;
}

void record_block_use(Timeline& timeline, Point point, Block& block) {
    if (block.owner->home.get() == &timeline) {
        block.home_use.store(point, std::memory_order_relaxed);
        return;
    }
    const std::scoped_lock lock(block.uses_lock);
    for (Fence& use : block.uses) {
        if (use.timeline.get() == &timeline) {
            use.point = std::max(use.point, point);
            return;
        }
    }
    std::erase_if(block.uses, [](const Fence& use) { return use.timeline->has_passed(use.point); });
    block.uses.push_back({timeline.shared_from_this(), point});
    block.has_uses = true;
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
                            "a registration of host memory that it uses has ended");
            }
        } else if (region.block->generation.load(std::memory_order_relaxed) != region.generation)
            [[unlikely]] {
            return fail(ErrorKind::expired, concat("use a span of ", format_size(region.bytes)),
                        "its buffer was dropped, or its memory has moved");
        }
    }
    return {};
}

Result<> order_after_earlier_buffer(Timeline& timeline, const Block& block) {
    Timeline* home = block.owner->home.get();
    if (home == nullptr || home == &timeline || home->has_passed(block.inherited)) {
        return {};
    }
    // A wait for a mark cannot be captured. A graph of ours does this when it is launched.
    if (FERROCU_TRY(is_capturing(timeline.stream()))) {
        return {};
    }
    return timeline.follow(*home, block.inherited);
}

void record_use(Timeline& timeline, std::span<const Region> regions) noexcept {
    if (capture_count.load(std::memory_order_relaxed) != 0 &&
        add_to_capture(timeline.stream(), regions)) [[unlikely]] {
        return;
    }
    std::optional<Point> point;
    bool is_awaited = false;
    for (const Region& region : regions) {
        if (region.block != nullptr) {
            point = point ? *point : timeline.record_use();
            is_awaited |= region.block->is_awaited;
            if (!is_recorded(timeline, *point, region)) {
                record_block_use(timeline, *point, *region.block);
            }
        }
    }
    if (is_awaited) [[unlikely]] {
        timeline.mark();
    }
}

Result<> wait_for_uses(Block& block) {
    if (const auto& home = block.owner->home) {
        FERROCU_TRY(home->wait(std::max(block.inherited, block.home_use.load())));
    }
    for (;;) {
        Fence pending;
        {
            const std::scoped_lock lock(block.uses_lock);
            const auto found = std::find_if(block.uses.begin(), block.uses.end(), [](auto& use) {
                return !use.timeline->has_passed(use.point);
            });
            if (found == block.uses.end()) {
                return {};
            }
            pending = *found;
        }
        // Unlike a wait, a poll succeeds for a stream whose context has ended.
        if (!pending.timeline->poll(pending.point)) {
            FERROCU_TRY(pending.timeline->wait(pending.point));
        }
    }
}

CapturedBlocks::~CapturedBlocks() {
    if (is_forked_child()) {
        return;
    }
    stop();
    for (const Region& region : regions_) {
        unref(*region.block);
    }
}

void CapturedBlocks::start(std::uint64_t capture) {
    auto& [mutex, by_id] = process_wide<Captures>();
    const std::scoped_lock lock(mutex);
    by_id[capture] = this;
    capture_ = capture;
    ++capture_count;
}

void CapturedBlocks::stop() noexcept {
    if (capture_) {
        auto& [mutex, by_id] = process_wide<Captures>();
        const std::scoped_lock lock(mutex);
        by_id.erase(*capture_);
        capture_.reset();
        --capture_count;
    }
}

void CapturedBlocks::add(const Region& region) {
    if (region.block != nullptr && blocks_.insert(region.block).second) {
        regions_.emplace_back(region).is_held = true;
        ++region.block->holders;
    }
}

} // namespace ferrocu::detail
