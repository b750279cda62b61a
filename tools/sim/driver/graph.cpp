// Graphs. A launch replays each branch on a stream of its own, so only the edges order the nodes.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>

using namespace ferrocu::sim;

namespace {

std::vector<std::size_t> shuffled_order(const Graph& graph) {
    std::vector<std::size_t> waiting(graph.nodes.size());
    std::vector<std::vector<std::size_t>> children(graph.nodes.size());
    std::vector<std::size_t> order;
    for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
        waiting[node] = graph.parents[node].size();
        for (const std::size_t parent : graph.parents[node]) {
            children[parent].push_back(node);
        }
        if (waiting[node] == 0) {
            order.push_back(node);
        }
    }
    // Those from `done` on are ready.
    for (std::size_t done = 0; done < order.size(); ++done) {
        if (const std::size_t ready = order.size() - done; ready > 1) {
            std::swap(order[done], order[done + random_below(ready)]);
        }
        for (const std::size_t child : children[order[done]]) {
            if (--waiting[child] == 0) {
                order.push_back(child);
            }
        }
    }
    return order;
}

void submit_wait(const StreamPtr& stream, std::vector<Point> points) {
    Operation wait;
    wait.bind = [points = std::move(points)](const StreamPtr&, Operation& self) {
        self.after.insert(self.after.end(), points.begin(), points.end());
    };
    submit(stream, std::move(wait));
}

void replay(const Graph& graph, const StreamPtr& origin) {
    const Point start{origin, origin->queued};
    std::vector<Point> ends(graph.nodes.size());
    std::vector<Point> branches;
    for (const std::size_t node : shuffled_order(graph)) {
        std::vector<Point> after(graph.parents[node].empty() ? 1 : 0, start);
        for (const std::size_t parent : graph.parents[node]) {
            after.push_back(ends[parent]);
        }
        const auto open = std::ranges::find_if(
            after, [](const Point& each) { return each.count == each.stream->queued; });
        const StreamPtr stream = open != after.end() ? open->stream : std::make_shared<Stream>();
        if (open == after.end()) {
            stream->context = origin->context;
            stream->flags = CU_STREAM_NON_BLOCKING;
            branches.push_back({stream});
        }
        std::erase_if(after, [&](const Point& each) { return each.stream == stream; });
        if (!after.empty()) {
            submit_wait(stream, std::move(after));
        }
        submit(stream, graph.nodes[node]);
        ends[node] = {stream, stream->queued};
    }
    for (Point& each : branches) {
        each.count = each.stream->queued;
    }
    submit_wait(origin, std::move(branches));
}

void launch_graph(Executable& executable, const StreamPtr& stream) {
    refuse_if_capturing(*stream);
    Graph& graph = *executable.graph;
    require(!graph.launched || executable.frees_on_launch ||
            std::ranges::all_of(graph.allocations, &Region::freed));
    // Launches of one executable never overlap, whatever their streams.
    const Point last = executable.last_launch;
    submit_wait(stream, last.stream ? std::vector{last} : std::vector<Point>());
    replay(graph, stream);
    graph.launched = true;
    executable.last_launch = {stream, stream->queued};
}

} // namespace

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
        launch_graph(*executable, stream_at(stream));
    });
}

// The driver also refuses a node that has become one of another kind.
CUresult cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph graph,
                              CUgraphExecUpdateResultInfo* info) {
    return call(__func__, [&] {
        const auto executable = state().executable_graphs.get(handle, CUDA_ERROR_INVALID_VALUE);
        const auto next = state().graphs.get(graph, CUDA_ERROR_INVALID_VALUE);
        required(info) = {};
        if (next->parents != executable->graph->parents || !next->allocations.empty() ||
            !executable->graph->allocations.empty()) {
            info->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
            throw Failure{CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE};
        }
        executable->graph = next;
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
