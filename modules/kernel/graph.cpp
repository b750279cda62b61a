#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.trace;
import ferrocu.context.detail;
import ferrocu.stream.detail;
import ferrocu.kernel;

namespace ferrocu {

using namespace detail;

namespace detail {

struct Executable {
    CUgraphExec handle = nullptr;
    std::atomic<bool> is_ours = false;
    /// The recordings that it has had, and whose launches may be unfinished.
    std::atomic<int> recordings = 0;
};

/// What an executable graph runs between two updates.
struct Recording {
    /// `record` is null for another's graph.
    Recording(const Context& context, const std::shared_ptr<Executable>& graph,
              const std::shared_ptr<CaptureRecord>& record)
        : executable(graph), capture(record.get()),
          regions(record ? record->stop() : std::vector<Region>()),
          tracked({.context = record_of(context).ref(), .run = ending(graph, record)}) {
        ++graph->recordings;
        regions.push_back(tracked.region());
    }

    /// It holds the record and so its blocks, which outlast the last launch.
    static std::function<Result<>()> ending(const std::shared_ptr<Executable>& graph,
                                            const std::shared_ptr<CaptureRecord>& record) {
        return [graph, record, is_last = std::optional<bool>()]() mutable {
            is_last = is_last ? *is_last : --graph->recordings == 0;
            return *is_last && graph->is_ours ? api().graph_exec_destroy(graph->handle)
                                              : Result<>();
        };
    }

    std::shared_ptr<Executable> executable;
    CaptureRecord* capture;
    /// All that a launch uses, the graph itself included.
    std::vector<Region> regions;
    TrackedObject tracked;
};

} // namespace detail

namespace {

constexpr const char* capturing = "capture a graph";

/// A capture in progress, which is ended on every path.
class Capture {
public:
    explicit Capture(const Stream& stream) noexcept : stream_(stream) {}
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;

    ~Capture() {
        if (is_open_) {
            [[maybe_unused]] const auto ended = end();
            set_open(false);
        }
        if (record) {
            [[maybe_unused]] const auto unused = record->stop();
        }
        if (graph_ != nullptr) {
            call_with_retry(api().graph_destroy, graph_);
        }
    }

    Result<> begin() {
        const auto scope = FERROCU_TRY(target_of(stream_).enter());
        CUstream handle = target_of(stream_).stream;
        if (handle == CU_STREAM_LEGACY) {
            return fail(ErrorKind::capture, capturing,
                        "the default stream cannot be captured; use Stream::create");
        }
        FERROCU_TRY(refuse_capture(handle, capturing, "the stream is being captured already"));
        FERROCU_TRY(timeline_of(stream_).begin_capture());
        set_open(true);
        auto status = CU_STREAM_CAPTURE_STATUS_NONE;
        cuuint64_t id = 0;
        FERROCU_TRY(api().stream_get_capture_info(handle, &status, &id, nullptr, nullptr, nullptr));
        record = CaptureRecord::start(id);
        return {};
    }

    /// The graph, which is still this object's.
    Result<CUgraph> end() {
        const auto scope = FERROCU_TRY(target_of(stream_).enter());
        CUstream handle = target_of(stream_).stream;
        const Result<> ended = api().stream_end_capture(handle, &graph_);
        set_open(!ended && detail::is_capturing(handle).value_or(false));
        return ended.map([&] { return graph_; });
    }

    /// Set once it has begun.
    std::shared_ptr<CaptureRecord> record;

private:
    void set_open(bool is_open) noexcept {
        is_open_ = is_open;
        timeline_of(stream_).set_captured(is_open);
    }

    const Stream& stream_;
    bool is_open_ = false;
    CUgraph graph_ = nullptr;
};

/// Captures what `work` queues, and gives the graph, which is still the capture's.
Result<CUgraph> record_work(Capture& capture, const std::function<Result<>()>& work,
                            std::string_view operation) {
    if (!work) {
        return fail(ErrorKind::invalid_argument, operation, "the function is empty");
    }
    const auto describe = [&](const CudaError& error) { return error.during(operation); };
    FERROCU_TRY(capture.begin().map_error(describe));
    FERROCU_TRY(work());
    return capture.end().map_error(describe);
}

Result<std::shared_ptr<Executable>> instantiate(CUgraph graph, const Stream& stream) {
    const LibraryRange range("instantiate graph");
    const auto scope = FERROCU_TRY(target_of(stream).enter(CaptureMode::relaxed));
    auto made = std::make_shared<Executable>();
    // Without the flag, a cuMemAllocAsync that the capture did not free fails the second launch.
    FERROCU_TRY(retry_when_full([&] {
        return api().graph_instantiate_with_flags(&made->handle, graph,
                                                  CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    }));
    made->is_ours = true;
    return made;
}

/// False if the graph has another shape.
Result<bool> update_in_place(const Executable& executable, CUgraph graph, const Stream& stream) {
    const auto scope = FERROCU_TRY(target_of(stream).enter(CaptureMode::relaxed));
    CUgraphExecUpdateResultInfo why{};
    const CUresult code = retry_raw_when_full(
        [&] { return api().graph_exec_update.raw(executable.handle, graph, &why); });
    if (code != CUDA_SUCCESS && code != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
        return fail(code, "");
    }
    return code == CUDA_SUCCESS;
}

Result<std::shared_ptr<Executable>> foreign_executable(CUgraphExec handle, bool is_ours) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, is_ours ? "adopt a graph" : "borrow a graph",
                    "it is null");
    }
    auto made = std::make_shared<Executable>();
    made->handle = handle;
    made->is_ours = is_ours;
    return made;
}

} // namespace

struct Graph::State {
    State(const Context& context, const std::shared_ptr<Executable>& executable,
          const std::shared_ptr<CaptureRecord>& record)
        : root(record_of(context).root), handle(executable->handle),
          recording(std::make_unique<Recording>(context, executable, record)) {}

    const ContextRecord* root;
    /// The recording's, for host callbacks, which must not wait for the lock.
    std::atomic<CUgraphExec> handle;
    /// The driver does no locking for a graph, and a launch must use the recording that it runs.
    std::mutex mutex;
    std::unique_ptr<Recording> recording;
};

Result<Graph> Graph::capture(const Stream& stream, const std::function<Result<>()>& work) {
    Capture capture(stream);
    CUgraph graph = FERROCU_TRY(record_work(capture, work, capturing));
    const auto executable =
        FERROCU_TRY(instantiate(graph, stream).map_error([](const CudaError& error) {
            return error.during(capturing);
        }));
    return Graph(
        std::make_shared<State>(stream.context(), executable, std::exchange(capture.record, {})));
}

Result<bool> Graph::update(const Stream& stream, const std::function<Result<>()>& work) const {
    constexpr const char* updating = "update a graph";
    if (record_of(stream.context()).root != state_->root) {
        return fail(ErrorKind::invalid_argument, updating, "the stream is of another context");
    }
    Capture capture(stream);
    CUgraph graph = FERROCU_TRY(record_work(capture, work, updating));
    const auto describe = [&](const CudaError& error) { return error.during(updating); };
    std::unique_ptr<Recording> dropped_after_unlocking;
    const std::scoped_lock lock(state_->mutex);
    auto executable = state_->recording->executable;
    // Other code's graph could outlive the buffers of the new work.
    const bool is_in_place =
        executable->is_ours &&
        FERROCU_TRY(update_in_place(*executable, graph, stream).map_error(describe));
    if (!is_in_place) {
        executable = FERROCU_TRY(instantiate(graph, stream).map_error(describe));
    }
    dropped_after_unlocking = std::exchange(
        state_->recording, std::make_unique<Recording>(stream.context(), executable,
                                                       std::exchange(capture.record, {})));
    state_->handle = executable->handle;
    return is_in_place;
}

Result<Graph> Graph::borrow(const Context& context, CUgraphExec handle) {
    const auto executable = FERROCU_TRY(foreign_executable(handle, false));
    return Graph(std::make_shared<State>(context, executable, nullptr));
}

Result<Graph> Graph::adopt(const Context& context, CUgraphExec handle) {
    const auto executable = FERROCU_TRY(foreign_executable(handle, true));
    return Graph(std::make_shared<State>(context, executable, nullptr));
}

CUgraphExec Graph::native() const noexcept {
    return state_->handle;
}

Result<CUgraphExec> Graph::release() {
    FERROCU_TRY(check_thread().map_error(
        [](const CudaError& error) { return error.during("release a graph"); }));
    const std::scoped_lock lock(state_->mutex);
    Executable& executable = *state_->recording->executable;
    if (!executable.is_ours.exchange(false)) {
        return fail(ErrorKind::invalid_argument, "release a graph", "it is borrowed");
    }
    return executable.handle;
}

Result<> Graph::launch(const Stream& stream) const {
    constexpr const char* launching = "launch a graph";
    // Another thread's launch may hold the lock while it waits for this very callback.
    FERROCU_TRY(
        check_thread().map_error([&](const CudaError& error) { return error.during(launching); }));
    const std::scoped_lock lock(state_->mutex);
    const Recording& recording = *state_->recording;
    CaptureRecord* capture = recording.capture;
    if (capture != nullptr) {
        FERROCU_TRY(capture->check_shared());
        if (capture->has_unordered) {
            mark_uses(stream);
        }
    }
    const auto work = [&](Operation& operation) -> Result<> {
        if (FERROCU_TRY(operation.is_captured())) {
            return fail(ErrorKind::capture, launching, "the stream is being captured");
        }
        if (capture != nullptr && capture->can_fail) {
            operation.timeline->note_graph(capture->serial());
        }
        Result<> launched = retry_when_full(
            [&] { return api().graph_launch(recording.executable->handle, operation.stream); });
        if (!launched && capture == nullptr &&
            launched.error().code() == CUDA_ERROR_INVALID_VALUE) {
            return fail(
                ErrorKind::invalid_argument, launching,
                "the driver refused it, as it does if the last launch allocated memory that "
                "was not freed; free that, or instantiate the graph with "
                "CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH",
                CUDA_ERROR_INVALID_VALUE);
        }
        return launched;
    };
    return submit(target_of(stream), recording.regions, work)
        .map_error([&](const CudaError& error) { return error.during(launching); });
}

} // namespace ferrocu
