// What concerns all the timelines of a context.
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// The timelines whose streams may have work, by serial.
struct TimelineSet {
    std::mutex mutex;
    std::map<std::uint64_t, std::weak_ptr<Timeline>> members;
    /// The one that was last found busy, and most likely still is.
    std::atomic<std::uint64_t> last_busy = 0;

    /// The first from that serial on, or null.
    std::shared_ptr<Timeline> from(std::uint64_t serial) {
        const std::scoped_lock lock(mutex);
        for (auto each = members.lower_bound(serial); each != members.end(); ++each) {
            if (auto timeline = each->second.lock()) {
                return timeline;
            }
        }
        return nullptr;
    }
};

bool is_in(const Timeline& timeline, const ContextRecord* root) noexcept {
    return root == nullptr || timeline.context()->root == root;
}

/// Whether `holds` for any timeline of the root context. It allocates nothing, and holds no lock
/// while it asks.
bool any_timeline(const ContextRecord* root, FunctionRef<bool(Timeline&)> holds) {
    auto& set = process_wide<TimelineSet>();
    for (auto each = set.from(0); each; each = set.from(each->serial() + 1)) {
        if (is_in(*each, root) && holds(*each)) {
            return true;
        }
    }
    return false;
}

} // namespace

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
    auto& set = process_wide<TimelineSet>();
    const std::scoped_lock lock(set.mutex);
    set.members.emplace(timeline->serial(), timeline);
    return timeline;
}

void Timeline::leave_set() noexcept {
    auto& set = process_wide<TimelineSet>();
    const std::scoped_lock lock(set.mutex);
    set.members.erase(serial());
}

std::vector<std::shared_ptr<Timeline>> Timeline::all(const ContextRecord* root) {
    std::vector<std::shared_ptr<Timeline>> found;
    any_timeline(root, [&](Timeline& timeline) {
        found.push_back(timeline.shared_from_this());
        return false;
    });
    return found;
}

bool Timeline::all_idle(const ContextRecord* root) noexcept {
    auto& set = process_wide<TimelineSet>();
    const auto is_busy = [&](Timeline& timeline) {
        const bool is_idle = unless_heap_is_full([&] { return timeline.is_idle(); });
        if (!is_idle) {
            set.last_busy = timeline.serial();
        }
        return !is_idle;
    };
    const std::uint64_t serial = set.last_busy.exchange(0);
    const auto suspect = serial != 0 ? set.from(serial) : nullptr;
    return !(suspect && is_in(*suspect, root) && is_busy(*suspect)) && !any_timeline(root, is_busy);
}

bool Timeline::any_capturing(const ContextRecord* root) {
    return any_timeline(root, [](Timeline& timeline) {
        const std::scoped_lock lock(timeline.mutex_);
        return timeline.is_captured_ || (timeline.can_mark() && timeline.may_be_captured() &&
                                         is_capturing(timeline.stream_).value_or(false));
    });
}

bool Timeline::any_seen_captured(const ContextRecord* root) {
    return any_timeline(root,
                        [](Timeline& timeline) { return timeline.was_seen_captured_.load(); });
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
