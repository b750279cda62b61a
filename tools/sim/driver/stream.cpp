// Creating, querying and synchronising streams.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/pool.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

using namespace ferrocu::sim;

namespace {

/// As in the real driver, even some harmless queries on a capturing stream invalidate the capture.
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

} // namespace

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
        const auto stream = state().streams.get(handle, CUDA_ERROR_INVALID_HANDLE);
        require(stream->context->alive || is_detached(*stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        if (const auto capture = stream->capture; capture && capture->streams.front() == stream) {
            end_capture(*capture);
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
        synchronize(work_of(to_wait_for(stream)));
        trim_pools_to_threshold();
    });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
    return call(__func__, [&] { required(id) = not_capturing(stream)->id; });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
    return call(__func__, [&] {
        const auto stream = find_stream(handle);
        require(!stream->from_green_call || driver_is_at_least(13000), CUDA_ERROR_NOT_SUPPORTED);
        required(context) = stream->context->handle;
    });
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
