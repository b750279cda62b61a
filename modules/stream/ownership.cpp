// Making, borrowing, adopting and ending streams.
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
ReleaseOnDrop retirement(const std::shared_ptr<Timeline>& timeline, const ContextRef& context,
                         bool is_ours) {
    enum class Step { join, close, done };
    ReleaseOnDrop prepared({.context = context});
    Release& job = prepared.job();
    job.after.reserve(1);
    job.run = [timeline, is_ours, &job, step = Step::join]() mutable -> Result<> {
        if (step == Step::join && timeline->has_joined_capture()) {
            // Only the stream that began a capture can end it, and the fence holds until it has.
            job.after.push_back({timeline, timeline->now()});
            step = Step::close;
        } else if (step != Step::done) {
            FERROCU_TRY(timeline->close());
            if (is_ours && job.context->is_alive()) {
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
            retirement_.emplace(retirement(default_, record_of(context).ref(), false));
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

std::shared_ptr<StreamState> own_state(const Context& context, CUstream handle) {
    ContextRecord& record = record_of(context);
    auto state = make_state(context, Timeline::create(record, handle, Timeline::Marking::lazy));
    state->retirement.emplace(retirement(state->timeline, record.ref(), true));
    return state;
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

} // namespace

Result<CUstream> detail::create_stream(ContextRecord& context, StreamOptions options) {
    if (options.blocking && context.green != nullptr) {
        return fail(ErrorKind::invalid_argument, "create a stream",
                    "a partition's streams cannot be blocking");
    }
    const unsigned flags = options.blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    CUstream handle = nullptr;
    if (context.green != nullptr && api().green_ctx_stream_create.is_available()) {
        const auto scope = FERROCU_TRY(context.enter());
        if (!context.is_alive()) {
            return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "create a stream");
        }
        FERROCU_TRY(retry_when_full([&] {
            return api().green_ctx_stream_create(&handle, context.green, flags, options.priority);
        }));
    } else {
        const auto scope = FERROCU_TRY(ContextScope::enter(context));
        FERROCU_TRY(retry_when_full(
            [&] { return api().stream_create_with_priority(&handle, flags, options.priority); }));
    }
    return handle;
}

Result<Stream> Stream::create(const Context& context, StreamOptions options) {
    drain(Drain::if_due);
    ContextRecord& record = record_of(context);
    load_built_ins(record);
    CUstream handle = FERROCU_TRY(create_stream(record, options));
    return Stream(own_state(context, handle));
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

Result<Stream> Stream::borrow(const Context& context, CUstream handle) {
    if (handle != CU_STREAM_PER_THREAD) {
        return is_special(handle) ? default_of(context) : borrow(handle);
    }
    const auto scope = FERROCU_TRY(ContextScope::enter(record_of(context), CaptureMode::unchanged));
    return borrow(handle);
}

Result<Stream> Stream::adopt(CUstream handle) {
    if (is_special(handle)) {
        return fail(ErrorKind::invalid_argument, "adopt a stream", "it is a default stream");
    }
    const auto context = FERROCU_TRY(context_of_handle(handle));
    const auto scope = FERROCU_TRY(record_of(context).enter());
    FERROCU_TRY(refuse_capture(handle, "adopt a stream"));
    auto state = own_state(context, handle);
    state->timeline->expose();
    return Stream(std::move(state));
}

Result<CUstream> Stream::release() {
    constexpr const char* operation = "release a stream";
    // A copy's work would be marked later, when the stream may be gone.
    auto& destruction = state_->retirement;
    if (!destruction || state_.use_count() != 1) {
        return fail(ErrorKind::invalid_argument, operation,
                    destruction ? "it has copies; drop them first" : "it is borrowed");
    }
    const auto scope = FERROCU_TRY(state_->target.enter());
    CUstream handle = state_->target.stream;
    FERROCU_TRY(refuse_capture(handle, operation));
    const Stream borrowed = FERROCU_TRY(borrow(handle));
    ReleaseOnDrop ending = retirement(state_->timeline, record_of(context()).ref(), false);
    if (const Result<> closed = state_->timeline->close(); !closed) {
        ending.cancel();
        return fail(closed.error().during(operation));
    }
    destruction->cancel();
    *this = borrowed;
    return handle;
}

} // namespace ferrocu
