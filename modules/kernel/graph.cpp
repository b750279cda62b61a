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

struct Graph::State {
    State(const Context& context, CUgraphExec executable, std::vector<Region> used,
          std::function<Result<>()> destroy)
        : handle(executable),
          tracked({.context = record_of(context).ref(), .run = std::move(destroy)}),
          regions(std::move(used)) {
        regions.push_back(tracked.region());
    }

    CUgraphExec handle;
    TrackedObject tracked;
    /// All that a launch uses, the graph itself included.
    std::vector<Region> regions;
    /// Null if it is borrowed. The release of `tracked` owns it.
    CaptureRecord* capture = nullptr;
    /// The driver does no locking for a graph.
    std::mutex mutex;
};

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

Result<CUgraphExec> instantiate(Capture& capture, const Stream& stream) {
    const LibraryRange range("instantiate graph");
    CUgraph graph = FERROCU_TRY(capture.end());
    const auto scope = FERROCU_TRY(target_of(stream).enter(CaptureMode::relaxed));
    CUgraphExec handle = nullptr;
    // Without the flag, a cuMemAllocAsync that the capture did not free fails the second launch.
    FERROCU_TRY(retry_when_full([&] {
        return api().graph_instantiate_with_flags(&handle, graph,
                                                  CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    }));
    return handle;
}

} // namespace

Result<Graph> Graph::capture(const Stream& stream, const std::function<Result<>()>& work) {
    if (!work) {
        return fail(ErrorKind::invalid_argument, capturing, "the function is empty");
    }
    const auto describe = [](const CudaError& error) { return error.during(capturing); };
    Capture capture(stream);
    FERROCU_TRY(capture.begin().map_error(describe));
    FERROCU_TRY(work());
    CUgraphExec handle = FERROCU_TRY(instantiate(capture, stream).map_error(describe));
    const auto record = std::move(capture.record);
    // The release holds the record and so its blocks, which outlast the last launch.
    auto state =
        std::make_shared<State>(stream.context(), handle, record->stop(),
                                [handle, record] { return api().graph_exec_destroy(handle); });
    state->capture = record.get();
    return Graph(std::move(state));
}

Result<Graph> Graph::borrow(const Context& context, CUgraphExec handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "borrow a graph", "it is null");
    }
    return Graph(std::make_shared<State>(context, handle, std::vector<Region>(), nullptr));
}

CUgraphExec Graph::native() const noexcept {
    return state_->handle;
}

Result<> Graph::launch(const Stream& stream) const {
    constexpr const char* launching = "launch a graph";
    CaptureRecord* capture = state_->capture;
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
        Result<> launched = retry_when_full([&] {
            const std::scoped_lock lock(state_->mutex);
            return api().graph_launch(state_->handle, operation.stream);
        });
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
    return submit(target_of(stream), state_->regions, work).map_error([&](const CudaError& error) {
        return error.during(launching);
    });
}

} // namespace ferrocu
