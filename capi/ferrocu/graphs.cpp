// ferrocu.h: graphs.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::require;

struct ferrocu_graph {
    Graph graph;
};

namespace {

using Work = std::function<Result<>()>;

/// Runs `record` with the caller's work. A failure there has been reported by the call that met it.
ferrocu_status with_work(const char* function, CUstream stream, ferrocu_work work, void* user_data,
                         detail::FunctionRef<Result<>(const Stream&, const Work&)> record) {
    constexpr const char* cause = "the function that queues the work failed";
    const std::uint64_t failures = capi::failure_count();
    ferrocu_status returned = FERROCU_OK;
    const ferrocu_status status = guarded(function, [&]() -> Result<> {
        FERROCU_TRY(require(reinterpret_cast<const void*>(work), "work"));
        const Result<> recorded = record(FERROCU_TRY(capi::stream_for(stream)), [&] {
            returned = work(stream, user_data);
            return returned == FERROCU_OK ? Result<>() : fail(ErrorKind::other, "", cause);
        });
        return returned == FERROCU_OK ? recorded : Result<>();
    });
    if (returned == FERROCU_OK) {
        return status;
    }
    return capi::failure_count() != failures && capi::last_status() == returned
               ? returned
               : capi::report(function, capi::Names::prefixed, returned, cause);
}

} // namespace

ferrocu_status ferrocu_graph_capture(CUstream stream, ferrocu_work work, void* user_data,
                                     ferrocu_graph** graph) {
    return with_work(__func__, stream, work, user_data,
                     [&](const Stream& on, const Work& queue) -> Result<> {
                         FERROCU_TRY(require(graph, "graph"));
                         const Graph captured = FERROCU_TRY(Graph::capture(on, queue));
                         *graph = new ferrocu_graph{captured};
                         return {};
                     });
}

ferrocu_status ferrocu_graph_update(CUstream stream, ferrocu_work work, void* user_data,
                                    ferrocu_graph* graph) {
    return with_work(__func__, stream, work, user_data,
                     [&](const Stream& on, const Work& queue) -> Result<> {
                         FERROCU_TRY(require(graph, "graph"));
                         FERROCU_TRY(graph->graph.update(on, queue));
                         return {};
                     });
}

ferrocu_status ferrocu_graph_launch(CUstream stream, const ferrocu_graph* graph) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(graph, "graph"));
        return graph->graph.launch(FERROCU_TRY(capi::stream_for(stream)));
    });
}

void ferrocu_graph_destroy(ferrocu_graph* graph) {
    delete graph;
}
