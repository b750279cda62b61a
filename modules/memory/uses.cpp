module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;

extern "C++" namespace ferrocu::detail {
namespace {

std::atomic<unsigned> capture_count = 0;
std::mutex captures_mutex;

std::map<std::uint64_t, Holdings*>& captures() {
    static auto& all = *new std::map<std::uint64_t, Holdings*>;
    return all;
}

/// Whether this thread has just noted the same use, as a stream's point stands still until somebody
/// waits for it. That spares a lock, which after a launch waits for its writes to reach the GPU.
bool is_noted(const Timeline& timeline, Point point, const Region& region) noexcept {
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

Result<> order_after_earlier_buffer(Timeline& timeline, const Block& block) {
    Timeline* home = block.owner->home.get();
    if (home == nullptr || home == &timeline || home->has_passed(block.inherited)) {
        return {};
    }
    // Our marks stay out of captures; a graph of ours does this when it is launched.
    if (FERROCU_TRY(is_capturing(timeline.stream()))) {
        return {};
    }
    return timeline.follow(*home, block.inherited);
}

void note_block(Timeline& timeline, Point point, Block& block) {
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

Result<std::shared_ptr<Core>> core_of(const Region& region) {
    if (region.block != nullptr) {
        return region.block->owner->core;
    }
    FERROCU_TRY(driver::load());
    const Location found = FERROCU_TRY(locate(region.address));
    if (found.kind == MemoryKind::pageable) {
        return fail(ErrorKind::invalid_argument, "use " + format_address(region.address),
                    concat("it is not in ", name_of(region.kind), " memory"));
    }
    if (found.context != nullptr) {
        return Core::open(*FERROCU_TRY(identify(found.context)), Core::Hold::borrowed);
    }
    return core_of(FERROCU_TRY(Context::primary(FERROCU_TRY(Device::at(found.ordinal)))));
}

Result<> check_alive(std::span<const Region> regions) {
    for (const Region& region : regions) {
        if (region.block == nullptr) {
            continue;
        }
        if (region.block->generation.load(std::memory_order_relaxed) != region.generation)
            [[unlikely]] {
            return fail(ErrorKind::expired, concat("use a span of ", format_size(region.bytes)),
                        "its buffer was dropped, or its memory has moved");
        }
    }
    return {};
}

Result<> admit(Timeline& timeline, std::span<const Region> regions) {
    FERROCU_TRY(check_alive(regions));
    for (const Region& region : regions) {
        if (region.block == nullptr) {
            continue;
        }
        // The stream's own context was checked on entry. A dead one's addresses get reused.
        const Identity* context = region.block->owner->core->identity().root;
        if (context != &timeline.core()->identity() && !context->is_alive()) [[unlikely]] {
            return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "use a buffer");
        }
        FERROCU_TRY(order_after_earlier_buffer(timeline, *region.block));
    }
    return {};
}

void note(Timeline& timeline, std::span<const Region> regions) noexcept {
    if (capture_count.load(std::memory_order_relaxed) != 0) [[unlikely]] {
        const std::scoped_lock lock(captures_mutex);
        if (Holdings* holdings = Holdings::collecting(timeline.stream())) {
            for (const Region& region : regions) {
                holdings->add(region.block);
            }
            return;
        }
    }
    std::optional<Point> point;
    bool is_awaited = false;
    for (const Region& region : regions) {
        if (region.block != nullptr) {
            point = point ? *point : timeline.note();
            is_awaited |= region.block->is_awaited;
            if (!is_noted(timeline, *point, region)) {
                note_block(timeline, *point, *region.block);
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
        // Polling first also settles a stream whose context has ended.
        if (!pending.timeline->poll(pending.point)) {
            FERROCU_TRY(pending.timeline->wait(pending.point));
        }
    }
}

Result<std::shared_ptr<Core>> settle(std::span<const Region> regions) {
    drain(Drain::if_due);
    FERROCU_TRY(check_alive(regions));
    const Region* leader = &regions.front();
    const auto is_on_gpu = [](const Region* region) { return region->kind >= MemoryKind::device; };
    for (const Region& region : regions) {
        if (leader->kind == MemoryKind::pageable || (!is_on_gpu(leader) && is_on_gpu(&region))) {
            leader = &region;
        }
    }
    for (const Region& region : regions) {
        if (region.block != nullptr) {
            if (&region != leader && !region.block->owner->core->identity().is_alive()) {
                return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "use a buffer");
            }
            FERROCU_TRY(wait_for_uses(*region.block));
        }
    }
    return core_of(*leader);
}

Result<> finish(CUstream stream, Result<> work) {
    const Relaxed relaxed;
    const CUresult code = api().stream_synchronize.raw(stream);
    if (code != CUDA_SUCCESS) [[unlikely]] {
        // The caller is about to take its memory back, so one refusal is not the end of it.
        insist(api().stream_synchronize, stream);
        return work ? fail(code, "wait for the GPU") : std::move(work);
    }
    return work;
}

Holdings::~Holdings() {
    if (is_forked_child()) {
        return;
    }
    stop();
    for (Block* block : blocks_) {
        let_go(*block);
    }
}

void Holdings::start(std::uint64_t capture) {
    const std::scoped_lock lock(captures_mutex);
    captures()[capture] = this;
    capture_ = capture;
    ++capture_count;
}

void Holdings::stop() noexcept {
    if (capture_) {
        const std::scoped_lock lock(captures_mutex);
        captures().erase(*capture_);
        capture_.reset();
        --capture_count;
    }
}

Holdings* Holdings::collecting(CUstream stream) noexcept {
    const auto id = capture_of(stream);
    const auto found = id ? captures().find(*id) : captures().end();
    return found != captures().end() ? found->second : nullptr;
}

void Holdings::add(Block* block) {
    if (block != nullptr && blocks_.insert(block).second) {
        ++block->holders;
    }
}

Result<> Holdings::admit(Timeline& timeline) const {
    for (const Block* block : blocks_) {
        if (block->is_revoked) {
            return fail(ErrorKind::expired, "launch a graph",
                        "a registration of host memory that it uses has ended");
        }
        FERROCU_TRY(order_after_earlier_buffer(timeline, *block));
    }
    return {};
}

void Holdings::note(Timeline& timeline) const noexcept {
    const Point point = timeline.note();
    bool is_awaited = false;
    for (Block* block : blocks_) {
        note_block(timeline, point, *block);
        is_awaited |= block->is_awaited;
    }
    if (is_awaited) {
        timeline.mark();
    }
}

} // namespace ferrocu::detail
