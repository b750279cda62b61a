// What concerns all the timelines of a context.
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {

std::uint64_t next_serial() noexcept {
    static std::atomic<std::uint64_t> next = 1;
    return next++;
}

std::shared_ptr<Timeline> Timeline::create(const ContextRecord& context, CUstream stream,
                                           Marking marking, std::optional<std::uint64_t> id) {
    auto timeline = std::make_shared<Timeline>(context, stream, marking, id);
    if (marking == Marking::eager || is_special(stream)) {
        timeline->expose();
    }
    LiveObjects<Timeline>::add(timeline);
    return timeline;
}

std::vector<std::shared_ptr<Timeline>> Timeline::all(const ContextRecord* root) {
    return LiveObjects<Timeline>::find([&](const Timeline& timeline) {
        return root == nullptr || timeline.context()->root == root;
    });
}

bool Timeline::all_idle(const ContextRecord* root) noexcept {
    const auto timelines = all(root);
    return std::all_of(timelines.begin(), timelines.end(),
                       [](const auto& timeline) { return timeline->is_idle(); });
}

bool Timeline::any_capturing(const ContextRecord* root) noexcept {
    const auto timelines = all(root);
    return std::any_of(timelines.begin(), timelines.end(), [](const auto& timeline) {
        const std::scoped_lock lock(timeline->mutex_);
        return timeline->is_captured_ ||
               (timeline->can_mark() && is_capturing(timeline->stream_).value_or(false));
    });
}

Result<> Timeline::synchronize_all(ContextRecord& context) {
    const auto operation = [&] { return concat("wait for GPU ", context.device.ordinal()); };
    const auto root = FERROCU_TRY(context.enter());
    // The driver would refuse too, but would also invalidate the capture.
    if (any_capturing(context.root)) {
        return fail(ErrorKind::capture, operation(), "one of its streams is being captured");
    }
    std::vector<std::pair<std::shared_ptr<Timeline>, Checkpoint>> reached;
    for (const auto& timeline : all(context.root)) {
        // Waiting for a primary context also waits for its green ones.
        if (&context == context.root || timeline->context_id_ == context.id) {
            reached.emplace_back(timeline, timeline->checkpoint());
        }
    }
    const auto scope = FERROCU_TRY(ContextScope::enter(context));
    if (const CUresult code = api().ctx_synchronize.raw(); code != CUDA_SUCCESS) {
        return fail(code, operation());
    }
    for (const auto& [timeline, checkpoint] : reached) {
        timeline->was_seen_captured_ = false;
        checkpoint.pass();
    }
    return {};
}

} // namespace ferrocu::detail
