// Events, and waits between streams.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/event.hpp"
#include "core/pool.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <thread>

using namespace ferrocu::sim;

namespace {

using Clock = std::chrono::steady_clock;
using EventPtr = std::shared_ptr<Event>;

EventPtr event_at(CUevent handle) {
    return state().events.get(handle, CUDA_ERROR_INVALID_HANDLE);
}

SharedProgress& progress_of(const SharedFile& file) {
    return *reinterpret_cast<SharedProgress*>(file.data());
}

void raise_to(std::atomic<std::uint64_t>& counter, std::uint64_t value) {
    for (auto seen = counter.load(); seen < value && !counter.compare_exchange_weak(seen, value);) {
    }
}

/// A wait in another process cannot run this one's work, so a thread does it on request.
void serve_other_processes(Point point, std::shared_ptr<SharedFile> file, std::uint64_t sequence) {
    std::thread([point = std::move(point), file = std::move(file), sequence]() mutable {
        const Lock lock;
        SharedProgress& progress = progress_of(*file);
        while (!reached(point)) {
            if (progress.wanted < sequence || !advance(point.stream)) {
                pause_briefly();
            }
        }
        raise_to(progress.completed, sequence); // also if a fault cancelled the recording
        point = {};                             // drops the stream under the lock
    }).detach();
}

Operation record_operation(const EventPtr& event) {
    Operation operation;
    operation.bind = [event](const StreamPtr& stream, Operation& self) {
        event->capture = nullptr;
        event->recording = {{stream, stream->queued + 1}, std::make_shared<Clock::time_point>()};
        self.work = [time = event->recording.time] { *time = Clock::now(); };
        if (const auto& file = event->file) {
            const std::uint64_t sequence = ++progress_of(*file).recorded;
            self.work = [file, sequence] { raise_to(progress_of(*file).completed, sequence); };
            serve_other_processes(event->recording.point, file, sequence);
        }
    };
    return operation;
}

Operation wait_operation(const EventPtr& event) {
    Operation operation;
    operation.bind = [event](const StreamPtr&, Operation& self) {
        if (const auto& file = event->file) {
            self.awaits_signal = true;
            self.ready = [file, sequence = progress_of(*file).recorded.load()] {
                raise_to(progress_of(*file).wanted, sequence);
                return progress_of(*file).completed >= sequence;
            };
        } else if (event->recording.point.stream) {
            self.after.push_back(event->recording.point);
        }
    };
    return operation;
}

void refuse_if_captured(const Event& event) {
    if (event.capture) {
        require(event.capture->active());
        invalidate_and_fail(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
    }
}

/// What the host has to wait for to see the event complete.
std::vector<Point> work_of_event(const EventPtr& event) {
    refuse_if_captured(*event);
    refuse_if_unsafe_in_capture();
    if (event->file) {
        // The recording may be another process's, so an internal stream waits for it.
        const auto waiter = std::make_shared<Stream>();
        waiter->context = std::make_shared<Context>();
        submit(waiter, wait_operation(event));
        advance(waiter);
        return work_of(waiter);
    }
    return event->recording.point.stream ? std::vector{event->recording.point}
                                         : std::vector<Point>{};
}

void record_event(CUevent handle, CUstream stream_handle, unsigned flags) {
    const auto event = event_at(handle);
    const auto stream = stream_at(stream_handle);
    require(flags <= CU_EVENT_RECORD_EXTERNAL);
    require(flags == 0 || stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    require(event->context == owner(stream->context), CUDA_ERROR_INVALID_HANDLE);
    if (stream->capture && flags == 0) {
        event->capture = stream->capture;
        event->dependencies = stream->dependencies;
    } else {
        submit(stream, record_operation(event));
    }
}

void join_capture(const StreamPtr& stream, const Event& event) {
    Capture& capture = *event.capture;
    require(capture.active());
    require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (stream->legacy) {
        invalidate_and_fail(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    if (!stream->capture) {
        capture.streams.push_back(stream);
        stream->capture = event.capture;
    } else if (stream->capture != event.capture) {
        capture.invalidated = true;
        invalidate_and_fail(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    stream->dependencies.insert(event.dependencies.begin(), event.dependencies.end());
}

void elapsed_time(float* milliseconds, CUevent first, CUevent second) {
    const EventPtr events[] = {event_at(first), event_at(second)};
    for (const EventPtr& event : events) {
        refuse_if_captured(*event);
        require(event->recording.time && (event->flags & CU_EVENT_DISABLE_TIMING) == 0 &&
                    event->context == events[0]->context,
                CUDA_ERROR_INVALID_HANDLE);
    }
    const Recording& start = events[0]->recording;
    const Recording& end = events[1]->recording;
    require(poll({start.point, end.point}), CUDA_ERROR_NOT_READY);
    required(milliseconds) =
        std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
}

} // namespace

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
    return call(__func__, [&] {
        const auto event = std::make_shared<Event>();
        event->context = owner(current_context());
        event->flags = flags;
        require(handle != nullptr && flags < 2 * CU_EVENT_INTERPROCESS);
        if ((flags & CU_EVENT_INTERPROCESS) != 0) {
            require((flags & CU_EVENT_DISABLE_TIMING) != 0);
            event->file = std::make_shared<SharedFile>(sizeof(SharedProgress));
        }
        *handle = state().events.add(event);
    });
}

CUresult cuEventDestroy_v2(CUevent event) {
    return call(__func__,
                [&] { require(state().events.erase(event) == 1, CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return call(__func__, [&] { record_event(event, stream, 0); });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return call(__func__, [&] { record_event(event, stream, flags); });
}

CUresult cuEventQuery(CUevent event) {
    return call(__func__, [&] {
        return poll(work_of_event(event_at(event))) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return call(__func__, [&] {
        synchronize(work_of_event(event_at(event)));
        trim_pools_to_threshold();
    });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    return call(__func__, [&] { elapsed_time(milliseconds, start, end); });
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
    return call(__func__, [&] { elapsed_time(milliseconds, start, end); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        const auto event = event_at(event_handle);
        require(flags <= CU_EVENT_WAIT_EXTERNAL);
        require(flags == 0 || stream->capture, CUDA_ERROR_ILLEGAL_STATE);
        if (event->capture && flags == 0) {
            join_capture(stream, *event);
        } else if (!stream->capture || flags != 0) {
            submit(stream, wait_operation(event));
        } else if (event->recording.point.stream) {
            invalidate_and_fail(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        }
    });
}
