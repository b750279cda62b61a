// Beginning, ending and querying stream capture.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/stream.hpp"

#include <span>

using namespace ferrocu::sim;

namespace {

bool is_joined(const Capture& capture) {
    std::set<std::size_t> seen = capture.streams.front()->dependencies;
    for (std::size_t node = capture.graph.nodes.size(); node-- > 0;) {
        if (!seen.contains(node)) {
            return false;
        }
        seen.insert(capture.graph.parents[node].begin(), capture.graph.parents[node].end());
    }
    return true;
}

void require_capture_mode(CUstreamCaptureMode mode) {
    require(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
}

void describe_capture(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                      bool wants_graph = false) {
    const auto stream = find_stream(handle);
    for (const auto& capture : state().captures) {
        require(!implicitly_joins(*stream, *capture), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    required(status) = CU_STREAM_CAPTURE_STATUS_NONE;
    if (const auto& capture = stream->capture) {
        if (wants_graph) {
            explain_and_fail(CUDA_ERROR_NOT_SUPPORTED,
                             "the simulator gives a capture's graph only when the capture ends");
        }
        *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
        store_if_wanted(id, capture->id);
    }
}

/// A node's handle is its number in the capture, from 1.
void list_dependencies(CUstream handle, const CUgraphNode** nodes, size_t* count) {
    const auto stream = find_stream(handle);
    stream->listed.clear();
    for (const std::size_t node : stream->dependencies) {
        stream->listed.push_back(reinterpret_cast<CUgraphNode>(node + 1));
    }
    store_if_wanted(nodes, stream->listed.data());
    store_if_wanted(count, stream->listed.size());
}

} // namespace

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    return call(__func__, [&] {
        const auto stream = find_stream(handle);
        require_capture_mode(mode);
        require(!stream->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
        const auto capture = std::make_shared<Capture>();
        capture->mode = mode;
        capture->thread = this_thread().id;
        capture->streams = {stream};
        state().captures.push_back(capture);
        stream->capture = capture;
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
    return call(__func__, [&] {
        const auto stream = find_stream(handle);
        const auto capture = stream->capture;
        store_if_wanted(graph, nullptr);
        require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
        if (capture->streams.front() != stream) {
            invalidate_and_fail(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        }
        const bool right_thread =
            capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread().id;
        const bool joined = is_joined(*capture);
        auto captured = std::make_shared<Graph>(std::move(capture->graph));
        end_capture(*capture);
        require(right_thread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
        if (graph != nullptr) {
            *graph = state().graphs.add(std::move(captured));
        }
    });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    return call(__func__, Needs::any_thread, [&] { describe_capture(stream, status, nullptr); });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
    return call(__func__, [&] { describe_capture(stream, status, id); });
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
    return call(__func__, [&] {
        describe_capture(stream, status, id, graph != nullptr);
        list_dependencies(stream, nodes, count);
    });
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes,
                                   const CUgraphEdgeData** edges, size_t* count) {
    return call(__func__, [&] {
        describe_capture(stream, status, id, graph || edges);
        list_dependencies(stream, nodes, count);
    });
}

CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* nodes, size_t count,
                                           unsigned flags) {
    return call(__func__, [&] {
        const auto stream = find_stream(handle);
        require(stream->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
        require(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES && (nodes != nullptr || count == 0));
        auto updated = flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES ? stream->dependencies
                                                                   : std::set<std::size_t>();
        for (CUgraphNode node : std::span(nodes, count)) {
            const std::size_t number = reinterpret_cast<std::size_t>(node) - 1;
            require(number < stream->capture->graph.nodes.size());
            updated.insert(number);
        }
        stream->dependencies = std::move(updated);
    });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return call(__func__, Needs::init, [&] {
        require_capture_mode(required(mode));
        std::swap(*mode, this_thread().capture_mode);
    });
}
