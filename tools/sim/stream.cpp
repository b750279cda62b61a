// Streams, their memory operations and host functions.
#include "capture.hpp"
#include "pool.hpp"
#include "region.hpp"
#include "scheduler.hpp"

#include <algorithm>
#include <atomic>

using namespace ferrocu::sim;

namespace {

StreamPtr per_thread_stream() {
    const auto context = current_context();
    require(context->green == nullptr, CUDA_ERROR_INVALID_HANDLE);
    StreamPtr& stream = this_thread().streams[context->id];
    if (!stream) {
        stream = std::make_shared<Stream>();
        stream->context = context;
    }
    return stream;
}

/// As in the real driver, even some harmless queries on a capturing stream spoil the capture.
StreamPtr not_capturing(CUstream handle) {
    auto stream = find_stream(handle);
    refuse_if_capturing(*stream);
    return stream;
}

StreamPtr to_wait_for(CUstream handle) {
    auto stream = not_capturing(handle);
    refuse_implicit_dependency(*stream);
    refuse_if_unsafe_in_capture();
    return stream;
}

template <class Word>
Operand word_at(CUdeviceptr address, const Stream& stream, Use use) {
    require(address % sizeof(Word) == 0);
    const Operand word(address, sizeof(Word), Expect::device, use, stream);
    require(word.on_host || word.on_device); // managed memory is neither
    return word;
}

template <class Word>
std::atomic_ref<Word> as_atomic(const Operand& word) {
    return std::atomic_ref(*reinterpret_cast<Word*>(word.data()));
}

template <class Word>
void wait_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
    const auto stream = stream_at(handle);
    require((flags & CU_STREAM_WAIT_VALUE_FLUSH) == 0, CUDA_ERROR_NOT_SUPPORTED);
    require(flags <= CU_STREAM_WAIT_VALUE_NOR);
    Operation operation;
    operation.gate = [word = word_at<Word>(address, *stream, Use::read), value, flags] {
        const Word now = as_atomic<Word>(word).load();
        switch (flags) {
        case CU_STREAM_WAIT_VALUE_EQ: return now == value;
        case CU_STREAM_WAIT_VALUE_AND: return (now & value) != 0;
        case CU_STREAM_WAIT_VALUE_NOR: return ~(now | value) != 0;
        default: return static_cast<std::make_signed_t<Word>>(now - value) >= 0;
        }
    };
    submit(stream, std::move(operation));
}

template <class Word>
void write_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
    const auto stream = stream_at(handle);
    require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    submit_work(stream, [word = word_at<Word>(address, *stream, Use::write), value] {
        as_atomic<Word>(word).store(value);
    });
}

} // namespace

namespace ferrocu::sim {

StreamPtr find_stream(CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY) {
        return current_context()->legacy_stream;
    }
    if (handle == CU_STREAM_PER_THREAD) {
        return per_thread_stream();
    }
    auto stream = state().streams.get(handle, CUDA_ERROR_INVALID_HANDLE);
    require(stream->context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return stream;
}

StreamPtr stream_at(CUstream handle) {
    auto stream = find_stream(handle);
    refuse_implicit_dependency(*stream);
    require(!stream->capture || !stream->capture->invalidated,
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return stream;
}

CUstream create_stream(const ContextPtr& context, unsigned flags, int priority) {
    require(flags <= CU_STREAM_NON_BLOCKING);
    const auto stream = std::make_shared<Stream>();
    stream->context = context;
    stream->flags = flags;
    stream->priority = std::clamp(priority, most_urgent_priority, 0);
    // The real driver reuses handle values too, which defeats any cache that is keyed on them.
    auto& spare = state().spare_stream_handles;
    if (spare.empty()) {
        return state().streams.add(stream);
    }
    CUstream handle = spare.back();
    state().streams.emplace(handle, stream);
    spare.pop_back();
    return handle;
}

} // namespace ferrocu::sim

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return call(__func__, [&] {
        require(stream != nullptr);
        *stream = create_stream(current_context(), flags, 0);
    });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
    return call(__func__, [&] {
        require(stream != nullptr);
        *stream = create_stream(current_context(), flags, priority);
    });
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    return call(__func__, [&] {
        require(state().streams.contains(handle), CUDA_ERROR_INVALID_HANDLE);
        const auto stream = find_stream(handle);
        if (const auto capture = stream->capture; capture && capture->streams.front() == stream) {
            abandon(*capture);
        }
        if (stream->held) { // nothing could release it later
            *stream->held = false;
        }
        state().spare_stream_handles.push_back(handle);
        state().streams.erase(handle);
    });
}

CUresult cuStreamQuery(CUstream stream) {
    return call(__func__, Needs::any_thread, [&] {
        return poll(work_of(to_wait_for(stream))) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return call(__func__, [&] {
        finish(work_of(to_wait_for(stream)));
        trim_pools_to_threshold();
    });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
    return call(__func__, [&] { required(id) = not_capturing(stream)->id; });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
    return call(__func__, [&] { required(context) = find_stream(stream)->context->handle; });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
    return call(__func__, [&] {
        const auto stream = find_stream(handle);
        require(context != nullptr || green != nullptr);
        store_if_wanted(context, owner(stream->context)->handle);
        store_if_wanted(green, stream->context->green);
    });
}

CUresult cuStreamGetDevice(CUstream stream, CUdevice* device) {
    return call(__func__, [&] { required(device) = not_capturing(stream)->context->device; });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
    return call(__func__, [&] { required(flags) = not_capturing(stream)->flags; });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
    return call(__func__, [&] { required(priority) = find_stream(stream)->priority; });
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                unsigned flags) {
    return call(__func__, [&] { wait_value(stream, address, value, flags); });
}

CUresult cuStreamWaitValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                unsigned flags) {
    return call(__func__, [&] { wait_value(stream, address, value, flags); });
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                 unsigned flags) {
    return call(__func__, [&] { write_value(stream, address, value, flags); });
}

CUresult cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                 unsigned flags) {
    return call(__func__, [&] { write_value(stream, address, value, flags); });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* data,
                             unsigned flags) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        require(callback != nullptr && flags == 0);
        refuse_if_capturing(*stream);
        Operation operation;
        operation.host_work = [=](CUresult status) { callback(handle, status, data); };
        submit(stream, std::move(operation));
    });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        require(function != nullptr);
        Operation operation;
        operation.host_work = [=](CUresult status) {
            if (status == CUDA_SUCCESS) {
                function(data);
            }
        };
        submit(stream, std::move(operation));
    });
}
