// Capture and graphs. A graph replays its nodes in the order in which they were captured.
#include "capture.hpp"

#include "region.hpp"
#include "scheduler.hpp"

#include <algorithm>

using namespace ferrocu::sim;

namespace {

template <class Forbids>
void spoil_all(CUresult code, const Forbids& forbids) {
    bool refused = false;
    for (const auto& capture : state().captures) {
        if (forbids(*capture)) {
            capture->invalidated = refused = true;
        }
    }
    require(!refused, code);
}

/// Whether using `stream` would make it wait for a blocking stream of the capture.
bool implicitly_joins(const Stream& stream, const Capture& capture) {
    return stream.legacy && std::ranges::any_of(capture.streams, [&](const StreamPtr& member) {
               return member->context == stream.context && member->blocking();
           });
}

bool is_joined(const Capture& capture) {
    std::set<std::size_t> seen = capture.streams.front()->frontier;
    for (std::size_t node = capture.graph.nodes.size(); node-- > 0;) {
        if (!seen.contains(node)) {
            return false;
        }
        seen.insert(capture.parents[node].begin(), capture.parents[node].end());
    }
    return true;
}

void require_mode(CUstreamCaptureMode mode) {
    require(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
}

void describe_capture(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                      bool wants_nodes = false) {
    const auto stream = find_stream(handle);
    for (const auto& capture : state().captures) {
        require(!implicitly_joins(*stream, *capture), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    required(status) = CU_STREAM_CAPTURE_STATUS_NONE;
    if (const auto& capture = stream->capture) {
        require(!wants_nodes, CUDA_ERROR_NOT_SUPPORTED);
        *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
        store_if_wanted(id, capture->id);
    }
}

void launch(Executable& executable, const StreamPtr& stream) {
    refuse_if_capturing(*stream);
    Graph& graph = *executable.graph;
    require(!graph.launched || executable.frees_on_launch ||
            std::ranges::all_of(graph.allocations, &Region::freed));
    // Launches of one executable never overlap, whatever their streams.
    if (const Point last = executable.last_launch; last.stream && last.stream != stream) {
        Operation wait;
        wait.bind = [last](const StreamPtr&, Operation& self) { self.after.push_back(last); };
        submit(stream, std::move(wait));
    }
    for (const Operation& node : graph.nodes) {
        submit(stream, node);
    }
    graph.launched = true;
    executable.last_launch = {stream, stream->queued};
}

} // namespace

namespace ferrocu::sim {

void add_node(Stream& stream, Operation operation) {
    Capture& capture = *stream.capture;
    require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    capture.parents.push_back(std::exchange(stream.frontier, {capture.graph.nodes.size()}));
    capture.graph.nodes.push_back(std::move(operation));
}

void spoil(Capture& capture, CUresult code) {
    capture.invalidated = true;
    throw Failure{code};
}

void refuse_if_unsafe_in_capture() {
    const Thread& thread = this_thread();
    spoil_all(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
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
        spoil(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
}

void refuse_if_capturing(const ContextPtr& context) {
    spoil_all(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
        return std::ranges::any_of(capture.streams, [&](const StreamPtr& member) {
            return member->context == context || member->context->primary == context;
        });
    });
}

void refuse_implicit_dependency(const Stream& stream) {
    spoil_all(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
              [&](const Capture& capture) { return implicitly_joins(stream, capture); });
}

void abandon(Capture& capture) {
    for (const StreamPtr& stream : std::exchange(capture.streams, {})) {
        stream->capture = nullptr;
        stream->frontier.clear();
    }
    capture.graph = {};
    std::erase_if(state().captures, [&](const auto& other) { return other.get() == &capture; });
}

} // namespace ferrocu::sim

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    return call(__func__, [&] {
        const auto stream = find_stream(handle);
        require_mode(mode);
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
            spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        }
        const bool right_thread =
            capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread().id;
        const bool joined = is_joined(*capture);
        auto captured = std::make_shared<Graph>(std::move(capture->graph));
        abandon(*capture);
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
    return call(__func__, [&] { describe_capture(stream, status, id, graph || nodes || count); });
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes,
                                   const CUgraphEdgeData** edges, size_t* count) {
    return call(__func__,
                [&] { describe_capture(stream, status, id, graph || nodes || edges || count); });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return call(__func__, Needs::init, [&] {
        require_mode(required(mode));
        std::swap(*mode, this_thread().capture_mode);
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        current_context();
        require(handle != nullptr && flags < 16);
        const auto executable = std::make_shared<Executable>();
        executable->graph = state().graphs.get(graph, CUDA_ERROR_INVALID_VALUE);
        executable->frees_on_launch =
            (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
        // Two executables would allocate at the same addresses.
        for (const auto& [known, other] : state().executable_graphs) {
            require(other->graph != executable->graph || other->graph->allocations.empty(),
                    CUDA_ERROR_NOT_SUPPORTED);
        }
        *handle = state().executable_graphs.add(executable);
    });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
    return call(__func__, [&] {
        const auto executable = state().executable_graphs.get(handle, CUDA_ERROR_INVALID_VALUE);
        launch(*executable, stream_at(stream));
    });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
    return call(__func__, [&] {
        require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED);
        required(count) = state().graphs.get(graph, CUDA_ERROR_INVALID_VALUE)->nodes.size();
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return call(__func__, [&] { require(state().graphs.erase(graph) == 1); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        require(state().executable_graphs.erase(executable) == 1);
    });
}
