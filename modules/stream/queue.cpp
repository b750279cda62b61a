module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.stream;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.context;

extern "C++" namespace ferrocu {

using detail::api;
using detail::core_of;
using detail::StreamState;
using detail::Timeline;

namespace {

/// The id of a stream that was borrowed during a capture, when asking would have ruined it.
constexpr unsigned long long unknown_id = ~0ULL;

/// Ends a lazy timeline's use of its stream, and destroys that if it is ours.
void retire(const std::shared_ptr<Timeline>& timeline, const std::shared_ptr<detail::Core>& core) {
    const auto finish = [timeline, core]() -> Result<> {
        FERROCU_TRY(timeline->close());
        if (!detail::is_special(timeline->stream()) && core->identity().is_alive()) {
            FERROCU_TRY(api().stream_destroy(timeline->stream()));
        }
        // The context stays open until the stream's last work is done.
        detail::release({.core = core, .after = {{timeline, timeline->now()}}});
        return {};
    };
    detail::release({.core = core, .run = [timeline, core, finish]() -> Result<> {
                         if (!timeline->has_joined_capture()) {
                             return finish();
                         }
                         // Only the stream that began a capture can end it, and the fence holds
                         // until it has.
                         detail::release(
                             {.core = core, .after = {{timeline, timeline->now()}}, .run = finish});
                         return {};
                     }});
}

/// The streams of a context that the library did not make.
class Unowned {
public:
    static Unowned& of(const Context& context) {
        return detail::ContextAccess::state(context).get<Unowned>(
            detail::Slot::streams, [] { return std::make_shared<Unowned>(); });
    }

    Unowned() = default;
    Unowned(const Unowned&) = delete;
    Unowned& operator=(const Unowned&) = delete;

    ~Unowned() {
        if (default_) {
            retire(default_, core_);
        }
    }

    std::shared_ptr<Timeline> default_timeline(const Context& context) {
        const std::scoped_lock lock(mutex_);
        if (!default_) {
            core_ = core_of(context);
            // A later mark would have to enter a partition, which another thread may hold.
            default_ =
                Timeline::create(core_of(context), CU_STREAM_LEGACY,
                                 context.native_partition() != nullptr ? Timeline::Marking::eager
                                                                       : Timeline::Marking::lazy);
        }
        return default_;
    }

    std::shared_ptr<Timeline> borrowed(const Context& context, CUstream handle,
                                       unsigned long long id) {
        const std::scoped_lock lock(mutex_);
        auto timeline = id != unknown_id ? borrowed_[id].lock() : nullptr;
        if (!timeline) {
            std::erase_if(borrowed_, [](const auto& entry) { return entry.second.expired(); });
            timeline = Timeline::create(core_of(context), handle, Timeline::Marking::eager);
            borrowed_[id] = timeline;
        }
        return timeline;
    }

private:
    std::mutex mutex_;
    std::shared_ptr<Timeline> default_;
    /// A partition must outlast its default stream's work.
    std::shared_ptr<detail::Core> core_;
    std::map<unsigned long long, std::weak_ptr<Timeline>> borrowed_;
};

Result<unsigned long long> read_id(CUstream handle) {
    unsigned long long id = unknown_id;
    if (!FERROCU_TRY(detail::is_capturing(handle))) {
        FERROCU_TRY(api().stream_get_id(handle, &id));
    }
    return id;
}

void run_callback(void* data) noexcept {
    detail::set_in_callback(true);
    {
        const std::unique_ptr<detail::Callback> callback(static_cast<detail::Callback*>(data));
        const auto keep = [&](const char* what) {
            callback->context->keep(
                {ErrorKind::other, "run a host callback", detail::concat("it threw ", what)});
        };
        try {
            callback->run();
        } catch (const std::exception& exception) {
            keep(detail::quote(exception.what()).c_str());
        } catch (...) {
            keep("an exception");
        }
    }
    detail::set_in_callback(false);
}

} // namespace

Result<CUstream> detail::create_stream(Identity& context, int priority) {
    CUstream handle = nullptr;
    if (context.green != nullptr && api().green_ctx_stream_create.is_available()) {
        const auto entered = FERROCU_TRY(Entered::enter(*context.root));
        if (!context.is_alive()) {
            return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "create a stream");
        }
        FERROCU_TRY(api().green_ctx_stream_create(&handle, context.green, CU_STREAM_NON_BLOCKING,
                                                  priority));
    } else {
        const auto entered = FERROCU_TRY(Entered::enter(context));
        FERROCU_TRY(api().stream_create_with_priority(&handle, CU_STREAM_NON_BLOCKING, priority));
    }
    return handle;
}

Result<detail::Entered> detail::enter(const Stream& stream) {
    const StreamState& state = StreamAccess::state(stream);
    auto entered = Entered::enter(*state.place);
    if (entered && state.id && *state.id != unknown_id) {
        const auto id = FERROCU_TRY(read_id(stream.native()));
        if (id != unknown_id && id != *state.id) {
            return fail(ErrorKind::expired, "use a borrowed stream",
                        "its handle now means another stream");
        }
    }
    return entered;
}

Result<> detail::refuse_capture(CUstream stream, const char* operation, const char* cause) {
    if (FERROCU_TRY(is_capturing(stream))) [[unlikely]] {
        return fail(ErrorKind::capture, operation, cause);
    }
    return {};
}

Result<Stream> Stream::create(const Context& context, StreamOptions options) {
    detail::drain(detail::Drain::if_due);
    detail::Identity& identity = core_of(context)->identity();
    CUstream handle = FERROCU_TRY(detail::create_stream(identity, options.priority));
    auto timeline = Timeline::create(core_of(context), handle, Timeline::Marking::lazy);
    return Stream(std::shared_ptr<StreamState>(
        new StreamState{context, std::move(timeline), identity.root}, [](StreamState* state) {
            retire(state->timeline, core_of(state->context));
            delete state;
        }));
}

Result<Stream> Stream::default_of(const Context& context) {
    FERROCU_TRY(driver::load());
    return Stream(std::make_shared<StreamState>(StreamState{
        context, Unowned::of(context).default_timeline(context), &core_of(context)->identity()}));
}

Result<Stream> Stream::borrow(CUstream handle) {
    detail::Identity* identity = FERROCU_TRY(detail::identify(handle));
    const auto context = FERROCU_TRY(Context::borrow(identity->handle));
    if (handle == nullptr || handle == CU_STREAM_LEGACY) {
        return default_of(context);
    }
    detail::Identity* place = detail::is_special(handle) ? identity : identity->root;
    const auto entered = FERROCU_TRY(detail::Entered::enter(*place));
    const auto id = FERROCU_TRY(read_id(handle));
    return Stream(std::make_shared<StreamState>(
        StreamState{context, Unowned::of(context).borrowed(context, handle, id), place, id}));
}

Result<int> Stream::priority() const {
    const auto entered = FERROCU_TRY(detail::enter(*this));
    int value = 0;
    FERROCU_TRY(api().stream_get_priority(native(), &value));
    return value;
}

Result<bool> Stream::is_capturing() const {
    const auto entered = FERROCU_TRY(detail::enter(*this));
    return detail::is_capturing(native());
}

Result<bool> Stream::is_done() const {
    const auto entered = FERROCU_TRY(detail::enter(*this));
    FERROCU_TRY(detail::refuse_capture(native(), "query a stream"));
    const detail::Relaxed relaxed;
    return detail::is_done(api().stream_query.raw(native()));
}

Result<> Stream::synchronize() const {
    {
        const auto entered = FERROCU_TRY(detail::enter(*this));
        FERROCU_TRY(detail::refuse_capture(native(), "wait for a stream"));
        FERROCU_TRY(state_->timeline->synchronize());
    }
    detail::drain(detail::Drain::if_free);
    return {};
}

Result<> Stream::record(const Event& event) const {
    if (core_of(event.context())->identity().root != core_of(context())->identity().root) {
        return fail(ErrorKind::invalid_argument, "record an event",
                    "it belongs to another context than the stream");
    }
    const auto entered = FERROCU_TRY(detail::enter(*this));
    const bool is_captured = FERROCU_TRY(detail::is_capturing(native()));
    if (is_captured && native() == CU_STREAM_LEGACY) {
        return fail(ErrorKind::capture, "record an event",
                    "the default stream would join a capture");
    }
    FERROCU_TRY(api().event_record(event.native(), native()));
    detail::EventAccess::is_captured(event) = is_captured;
    return {};
}

Result<Event> Stream::record(EventOptions options) const {
    auto event = FERROCU_TRY(Event::create(context(), options));
    FERROCU_TRY(record(event));
    return event;
}

Result<> Stream::wait_for(const Event& event) const {
    const auto entered = FERROCU_TRY(detail::enter(*this));
    if (detail::EventAccess::is_captured(event)) {
        if (native() == CU_STREAM_LEGACY) {
            return fail(ErrorKind::capture, "wait for an event",
                        "the default stream would join a capture");
        }
        state_->timeline->mark();
    }
    return state_->timeline->wait_for(event.native());
}

Result<> Stream::wait_for(const Stream& other) const {
    if (other == *this) {
        return {};
    }
    if (!FERROCU_TRY(other.is_capturing())) {
        const auto here = FERROCU_TRY(detail::enter(*this));
        FERROCU_TRY(detail::refuse_capture(native(), "wait for another stream",
                                           "it is not part of this stream's capture"));
        // The timeline's marks are cheaper, but they stay out of captures and special streams.
        if (!detail::is_special(native()) && !detail::is_special(other.native())) {
            Timeline& theirs = *other.state_->timeline;
            const auto point = detail::enter(other).map([&](const auto&) { return theirs.note(); });
            return state_->timeline->follow(theirs, FERROCU_TRY(point));
        }
    }
    return wait_for(FERROCU_TRY(other.record()));
}

Result<> Stream::enqueue(std::unique_ptr<detail::Callback> callback) const {
    const auto entered = FERROCU_TRY(detail::enter(*this));
    // A graph could run it many times, and would not say when to free it.
    FERROCU_TRY(detail::refuse_capture(native(), "queue a host callback"));
    callback->context = state_->place;
    FERROCU_TRY(api().launch_host_func(native(), run_callback, callback.get()));
    [[maybe_unused]] const auto* freed_when_run = callback.release();
    return {};
}

} // namespace ferrocu
