#include "stream.hpp"

#include "capture.hpp"
#include "context.hpp"

#include <algorithm>

namespace ferrocu::sim {
namespace {

/// CUDA_ERROR_STREAM_DETACHED, which headers before 13.1 lack.
constexpr auto stream_detached = static_cast<CUresult>(917);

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

} // namespace

bool is_detached(const Stream& stream) {
    return stream.context->green != nullptr && stream.context->destroyed &&
           driver_is_at_least(13010);
}

StreamPtr find_stream(CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY) {
        return current_context()->legacy_stream;
    }
    if (handle == CU_STREAM_PER_THREAD) {
        return per_thread_stream();
    }
    auto stream = state().streams.get(handle, CUDA_ERROR_INVALID_HANDLE);
    require(!is_detached(*stream), stream_detached);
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
