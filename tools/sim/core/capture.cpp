#include "capture.hpp"

#include <algorithm>

namespace ferrocu::sim {
namespace {

template <class Forbids>
void invalidate_and_fail_if(CUresult code, const Forbids& forbids) {
    bool refused = false;
    for (const auto& capture : state().captures) {
        if (forbids(*capture)) {
            capture->invalidated = refused = true;
        }
    }
    require(!refused, code);
}

} // namespace

bool implicitly_joins(const Stream& stream, const Capture& capture) {
    return stream.legacy && std::ranges::any_of(capture.streams, [&](const StreamPtr& member) {
               return member->context == stream.context && member->blocking();
           });
}

void add_node(Stream& stream, Operation operation) {
    Capture& capture = *stream.capture;
    require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    capture.graph.parents.push_back(
        std::exchange(stream.dependencies, {capture.graph.nodes.size()}));
    capture.graph.nodes.push_back(std::move(operation));
}

void invalidate_and_fail(Capture& capture, CUresult code) {
    capture.invalidated = true;
    throw Failure{code};
}

void refuse_if_unsafe_in_capture() {
    const Thread& thread = this_thread();
    invalidate_and_fail_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
        if (capture.thread == thread.id) {
            return thread.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                   capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        }
        return thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
               capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    });
}

void refuse_if_capturing(const Stream& stream) {
    if (stream.capture) {
        invalidate_and_fail(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
}

void refuse_if_capturing(const ContextPtr& context) {
    invalidate_and_fail_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
        return std::ranges::any_of(capture.streams, [&](const StreamPtr& member) {
            return member->context == context || member->context->primary == context;
        });
    });
}

void refuse_implicit_dependency(const Stream& stream) {
    invalidate_and_fail_if(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [&](const Capture& capture) {
        return implicitly_joins(stream, capture);
    });
}

void end_capture(Capture& capture) {
    for (const StreamPtr& stream : std::exchange(capture.streams, {})) {
        stream->capture = nullptr;
        stream->dependencies.clear();
    }
    capture.graph = {};
    std::erase_if(state().captures, [&](const auto& other) { return other.get() == &capture; });
}

} // namespace ferrocu::sim
