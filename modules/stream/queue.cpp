#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.stream.detail;

namespace ferrocu {

using namespace detail;

namespace {

/// Ends a lazy timeline's use of its stream, and destroys that if it is ours.
ReleaseOnDrop retirement(const std::shared_ptr<Timeline>& timeline, const ContextRef& context) {
    enum class Step { join, close, done };
    ReleaseOnDrop prepared({.context = context});
    Release& job = prepared.job();
    job.after.reserve(1);
    job.run = [timeline, &job, step = Step::join]() mutable -> Result<> {
        if (step == Step::join && timeline->has_joined_capture()) {
            // Only the stream that began a capture can end it, and the fence holds until it has.
            job.after.push_back({timeline, timeline->now()});
            step = Step::close;
        } else if (step != Step::done) {
            FERROCU_TRY(timeline->close());
            if (!is_special(timeline->stream()) && job.context->is_alive()) {
                FERROCU_TRY(api().stream_destroy(timeline->stream()));
            }
            // The context stays open until the stream's last work is done.
            job.after.push_back({timeline, timeline->end_of_use(false)});
            step = Step::done;
        } else {
            return timeline->finish();
        }
        return {};
    };
    return prepared;
}

/// The streams of a context that the library did not make.
class ForeignStreams {
public:
    static ForeignStreams& of(const Context& context) {
        return *static_cast<ForeignStreams*>(record_of(context).get(
            Slot::streams, [] { return std::make_shared<ForeignStreams>(); }));
    }

    std::shared_ptr<Timeline> default_timeline(const Context& context) {
        const std::scoped_lock lock(mutex_);
        if (!default_) {
            // A later mark would have to enter a partition, which another thread may hold.
            default_ =
                Timeline::create(record_of(context), CU_STREAM_LEGACY,
                                 context.native_partition() != nullptr ? Timeline::Marking::eager
                                                                       : Timeline::Marking::lazy);
            // A partition must outlast its default stream's work.
            retirement_.emplace(retirement(default_, record_of(context).ref()));
        }
        return default_;
    }

    std::shared_ptr<Timeline> borrowed(const Context& context, CUstream handle,
                                       std::optional<unsigned long long> id) {
        const std::scoped_lock lock(mutex_);
        auto timeline = id ? borrowed_[*id].lock() : nullptr;
        if (!timeline) {
            if (borrowed_.size() >= next_prune_) {
                std::erase_if(borrowed_, [](const auto& entry) { return entry.second.expired(); });
                next_prune_ = 2 * borrowed_.size();
            }
            timeline = Timeline::create(record_of(context), handle, Timeline::Marking::eager, id);
            if (id) {
                borrowed_[*id] = timeline;
            }
        }
        return timeline;
    }

private:
    std::mutex mutex_;
    std::shared_ptr<Timeline> default_;
    std::optional<ReleaseOnDrop> retirement_;
    std::map<unsigned long long, std::weak_ptr<Timeline>> borrowed_;
    std::size_t next_prune_ = 0;
};

std::shared_ptr<StreamState> make_state(const Context& context, std::shared_ptr<Timeline> timeline,
                                        std::optional<unsigned long long> id = {}) {
    ContextRecord& record = record_of(context);
    CUstream handle = timeline->stream();
    const StreamTarget target{is_special(handle) ? &record : record.root, handle, timeline.get(),
                              id};
    return std::make_shared<StreamState>(StreamState{context, std::move(timeline), target});
}

Result<Context> context_of_handle(CUstream handle) {
    FERROCU_TRY(driver::load());
    if (CUcontext current = nullptr; is_special(handle)) {
        FERROCU_TRY(check_thread());
        FERROCU_TRY(api().ctx_get_current(&current));
        // A thread with no context is on GPU 0, as in the runtime API.
        if (current == nullptr) {
            return Context::primary(FERROCU_TRY(Device::at(0)));
        }
    }
    return Context::borrow(FERROCU_TRY(identify(handle))->handle);
}

/// The capture that the event's latest record is in, if any.
Result<std::optional<std::uint64_t>> capture_of_event(const Event& event) {
    EventState& state = EventAccess::state(event);
    if (!state.is_exposed) {
        const std::uint64_t capture = state.capture;
        return state.is_captured ? std::optional(capture) : std::nullopt;
    }
    // Other code may have recorded it, and cuEventQuery would invalidate a capture that it is in.
    // A stream that waits for it joins that capture, and adds nothing to it.
    const auto probe = FERROCU_TRY(Stream::create(event.context()));
    const auto scope = FERROCU_TRY(target_of(probe).enter());
    FERROCU_TRY(timeline_of(probe).wait_for(state.handle));
    return capture_of(target_of(probe).stream);
}

/// Whether a stream in that capture has to wait for the event. The driver would invalidate the
/// capture for any event from outside it.
Result<bool> is_awaited_in_capture(const Event& event, std::uint64_t capture) {
    constexpr const char* operation = "wait for an event";
    if (const auto its_own = FERROCU_TRY(capture_of_event(event))) {
        return *its_own == capture
                   ? Result<bool>(true)
                   : fail(ErrorKind::capture, operation, "it was last recorded in another capture");
    }
    const auto scope = FERROCU_TRY(record_of(event.context()).enter());
    if (!FERROCU_TRY(is_done(api().event_query.raw(EventAccess::state(event).handle)))) {
        return fail(ErrorKind::capture, operation,
                    "the stream is being captured, and the event is from outside the capture and "
                    "has not finished; wait for it before the capture begins");
    }
    return false;
}

/// A callback, and where its end and its failure are noted.
struct QueuedCall {
    std::unique_ptr<Callback> callback;
    /// Held, so that a stream that is borrowed again still knows of the callback.
    std::shared_ptr<Timeline> timeline;
};

Result<> run_guarded(Callback& callback) noexcept {
    const auto threw = [](std::string_view what) {
        return fail(ErrorKind::other, "run a host callback", concat("it threw ", what));
    };
    try {
        return callback.run();
    } catch (const std::exception& exception) {
        return threw(quote(exception.what()));
    } catch (...) {
        return threw("an exception");
    }
}

void run_callback(void* data) noexcept {
    set_in_callback(true);
    {
        const std::unique_ptr<QueuedCall> call(static_cast<QueuedCall*>(data));
        if (const Result<> result = run_guarded(*call->callback); !result) {
            call->timeline->context()->failures.add(result.error(),
                                                    {call->timeline->progress()->origin});
        }
        call->callback.reset();
        ++call->timeline->progress()->calls;
    }
    set_in_callback(false);
}

CUstream handle_of(const Stream& stream) noexcept {
    return target_of(stream).stream;
}

} // namespace

Result<CUstream> detail::create_stream(ContextRecord& context, int priority) {
    CUstream handle = nullptr;
    if (context.green != nullptr && api().green_ctx_stream_create.is_available()) {
        const auto scope = FERROCU_TRY(context.enter());
        if (!context.is_alive()) {
            return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "create a stream");
        }
        FERROCU_TRY(retry_when_full([&] {
            return api().green_ctx_stream_create(&handle, context.green, CU_STREAM_NON_BLOCKING,
                                                 priority);
        }));
    } else {
        const auto scope = FERROCU_TRY(ContextScope::enter(context));
        FERROCU_TRY(retry_when_full([&] {
            return api().stream_create_with_priority(&handle, CU_STREAM_NON_BLOCKING, priority);
        }));
    }
    return handle;
}

Result<Stream> Stream::create(const Context& context, StreamOptions options) {
    drain(Drain::if_due);
    ContextRecord& record = record_of(context);
    load_built_ins(record);
    CUstream handle = FERROCU_TRY(create_stream(record, options.priority));
    auto state = make_state(context, Timeline::create(record, handle, Timeline::Marking::lazy));
    state->retirement.emplace(retirement(state->timeline, record.ref()));
    return Stream(std::move(state));
}

Result<Stream> Stream::default_of(const Context& context) {
    FERROCU_TRY(driver::load());
    return Stream(make_state(context, ForeignStreams::of(context).default_timeline(context)));
}

Result<Stream> Stream::borrow(CUstream handle) {
    const auto context = FERROCU_TRY(context_of_handle(handle));
    if (handle == nullptr || handle == CU_STREAM_LEGACY) {
        return default_of(context);
    }
    ContextRecord* record = &record_of(context);
    const auto scope = FERROCU_TRY(
        ContextScope::enter(is_special(handle) ? *record : *record->root, CaptureMode::unchanged));
    const auto id = FERROCU_TRY(read_stream_id(handle));
    return Stream(
        make_state(context, ForeignStreams::of(context).borrowed(context, handle, id), id));
}

CUstream Stream::native() const noexcept {
    state_->timeline->expose();
    return state_->target.stream;
}

const Context& Stream::context() const noexcept {
    return state_->context;
}

bool Stream::operator==(const Stream& other) const noexcept {
    return state_->timeline == other.state_->timeline;
}

Result<int> Stream::priority() const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    int value = 0;
    FERROCU_TRY(api().stream_get_priority(handle_of(*this), &value));
    return value;
}

Result<bool> Stream::is_capturing() const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    return detail::is_capturing(handle_of(*this));
}

Result<bool> Stream::is_done() const {
    const auto scope = FERROCU_TRY(state_->target.enter(CaptureMode::relaxed));
    FERROCU_TRY(refuse_capture(handle_of(*this), "query a stream"));
    return state_->timeline->query_stream();
}

Result<> detail::wait_for_stream(const Stream& stream) {
    {
        const auto scope = FERROCU_TRY(target_of(stream).enter());
        FERROCU_TRY(refuse_capture(handle_of(stream), "wait for a stream"));
        FERROCU_TRY(timeline_of(stream).synchronize());
    }
    drain(Drain::if_free);
    return {};
}

Result<> Stream::synchronize() const {
    FERROCU_TRY(wait_for_stream(*this));
    return take_failure(*state_->timeline);
}

Result<> Stream::record(const Event& event) const {
    if (record_of(event.context()).root != record_of(context()).root) {
        return fail(ErrorKind::invalid_argument, "record an event",
                    "it belongs to another context than the stream");
    }
    const auto scope = FERROCU_TRY(state_->target.enter());
    const bool is_captured = FERROCU_TRY(detail::is_capturing(handle_of(*this)));
    if (is_captured && handle_of(*this) == CU_STREAM_LEGACY) {
        return fail(ErrorKind::capture, "record an event",
                    "the default stream would join a capture");
    }
    EventState& state = EventAccess::state(event);
    // A wait for such an event proves no order, so a mark here keeps the added wait from being any
    // longer.
    if (state.is_exposed && !is_captured) {
        state_->timeline->mark_uses();
    }
    const std::scoped_lock lock(state.mutex);
    auto reached = is_captured ? std::nullopt : std::optional(state_->timeline->checkpoint());
    FERROCU_TRY(api().event_record(state.handle, handle_of(*this)));
    state.capture = is_captured ? capture_of(handle_of(*this)).value_or(0) : 0;
    state.is_captured = is_captured;
    state.recorded = std::move(reached);
    return {};
}

Result<Event> Stream::record(EventOptions options) const {
    auto event = FERROCU_TRY(Event::create(context(), options));
    FERROCU_TRY(record(event));
    return event;
}

Result<> Stream::wait_for(const Event& event) const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    const auto capture =
        state_->timeline->may_be_captured() ? capture_of(handle_of(*this)) : std::nullopt;
    if (capture && !FERROCU_TRY(is_awaited_in_capture(event, *capture))) {
        return {};
    }
    EventState& state = EventAccess::state(event);
    if (state.is_captured) {
        if (handle_of(*this) == CU_STREAM_LEGACY) {
            return fail(ErrorKind::capture, "wait for an event",
                        "the default stream would join a capture");
        }
        state_->timeline->mark();
    }
    const std::scoped_lock lock(state.mutex);
    FERROCU_TRY(state_->timeline->wait_for(state.handle));
    if (state.recorded) {
        state_->timeline->learn(*state.recorded, state.is_exposed ? History::Order::uncertain
                                                                  : History::Order::certain);
    }
    return {};
}

Result<> Stream::wait_for(const Stream& other) const {
    if (other == *this) {
        return {};
    }
    if (!FERROCU_TRY(other.is_capturing())) {
        const auto here = FERROCU_TRY(state_->target.enter());
        FERROCU_TRY(refuse_capture(handle_of(*this), "wait for another stream",
                                   "it is not part of this stream's capture"));
        // The timeline's marks are cheaper, but they stay out of captures and special streams.
        if (!is_special(handle_of(*this)) && !is_special(handle_of(other))) {
            Timeline& theirs = *other.state_->timeline;
            const auto point =
                other.state_->target.enter().map([&](const auto&) { return theirs.record_use(); });
            FERROCU_TRY(state_->timeline->follow(theirs, FERROCU_TRY(point)));
            return {};
        }
    }
    return wait_for(FERROCU_TRY(other.record()));
}

Result<> Stream::enqueue(std::unique_ptr<Callback> callback) const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    // A graph could run it many times, and would not say when to free it.
    FERROCU_TRY(refuse_capture(handle_of(*this), "queue a host callback"));
    auto call = std::make_unique<QueuedCall>(QueuedCall{std::move(callback), state_->timeline});
    FERROCU_TRY(state_->timeline->call(run_callback, call.get()));
    [[maybe_unused]] const auto* freed_when_run = call.release();
    return {};
}

} // namespace ferrocu
