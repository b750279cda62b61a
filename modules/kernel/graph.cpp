module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.kernel;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.trace;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" namespace ferrocu {

using detail::api;
using detail::Holdings;

struct Graph::State {
    State(const Context& context, CUgraphExec executable, std::shared_ptr<Holdings> held,
          std::function<Result<>()> destroy)
        : handle(executable), holdings(std::move(held)),
          tracked({.core = detail::core_of(context), .run = std::move(destroy)}) {}

    CUgraphExec handle;
    std::shared_ptr<Holdings> holdings;
    detail::Tracked tracked;
    /// The driver does no locking for a graph.
    std::mutex mutex;
};

namespace {

constexpr const char* capturing = "capture a graph";

/// A capture in progress, which is ended on every path.
class Capture {
public:
    Capture(const Stream& stream, Holdings& holdings) noexcept
        : stream_(stream), holdings_(holdings) {}
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;

    ~Capture() {
        if (is_open_) {
            [[maybe_unused]] const auto ended = end();
            set_open(false);
        }
        holdings_.stop();
        if (graph_ != nullptr) {
            detail::insist(api().graph_destroy, graph_);
        }
    }

    Result<> begin() {
        const auto entered = FERROCU_TRY(detail::enter(stream_));
        CUstream handle = stream_.native();
        if (handle == CU_STREAM_LEGACY) {
            return fail(ErrorKind::capture, capturing,
                        "the default stream cannot be captured; use Stream::create");
        }
        FERROCU_TRY(
            detail::refuse_capture(handle, capturing, "the stream is being captured already"));
        detail::Timeline& timeline = detail::timeline_of(stream_);
        timeline.mark();
        // Thread-local, so that other threads can go on allocating and waiting.
        FERROCU_TRY(timeline.exclusively([&] {
            return api().stream_begin_capture(handle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        }));
        set_open(true);
        auto status = CU_STREAM_CAPTURE_STATUS_NONE;
        cuuint64_t id = 0;
        FERROCU_TRY(api().stream_get_capture_info(handle, &status, &id, nullptr, nullptr, nullptr));
        holdings_.start(id);
        return {};
    }

    /// The graph, which is still this object's.
    Result<CUgraph> end() {
        const auto entered = FERROCU_TRY(detail::enter(stream_));
        const Result<> ended = api().stream_end_capture(stream_.native(), &graph_);
        set_open(!ended && detail::is_capturing(stream_.native()).value_or(false));
        return ended.map([&] { return graph_; });
    }

private:
    void set_open(bool is_open) noexcept {
        is_open_ = is_open;
        detail::timeline_of(stream_).set_captured(is_open);
    }

    const Stream& stream_;
    Holdings& holdings_;
    bool is_open_ = false;
    CUgraph graph_ = nullptr;
};

Result<CUgraphExec> instantiate(Capture& capture, const Stream& stream) {
    const TraceRange range("ferrocu: instantiate graph");
    CUgraph graph = FERROCU_TRY(capture.end());
    const auto entered = FERROCU_TRY(detail::enter(stream));
    const detail::Relaxed relaxed;
    CUgraphExec handle = nullptr;
    FERROCU_TRY(api().graph_instantiate_with_flags(&handle, graph, 0));
    return handle;
}

} // namespace

Result<Graph> Graph::capture(const Stream& stream, const std::function<Result<>()>& work) {
    if (!work) {
        return fail(ErrorKind::invalid_argument, capturing, "the function is empty");
    }
    const auto describe = [](const CudaError& error) { return error.during(capturing); };
    const auto holdings = std::make_shared<Holdings>();
    Capture capture(stream, *holdings);
    FERROCU_TRY(capture.begin().map_error(describe));
    FERROCU_TRY(work());
    CUgraphExec handle = FERROCU_TRY(instantiate(capture, stream).map_error(describe));
    // The release has the holdings too, so that they outlast the last launch.
    return Graph(std::make_shared<State>(stream.context(), handle, holdings, [handle, holdings] {
        return api().graph_exec_destroy(handle);
    }));
}

Result<Graph> Graph::borrow(const Context& context, CUgraphExec handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "borrow a graph", "it is null");
    }
    return Graph(std::make_shared<State>(context, handle, std::make_shared<Holdings>(), nullptr));
}

CUgraphExec Graph::native() const noexcept {
    return state_->handle;
}

Result<> Graph::launch(const Stream& stream) const {
    constexpr const char* launching = "launch a graph";
    const auto work = [&](const detail::Lane& lane) -> Result<> {
        FERROCU_TRY(detail::refuse_capture(lane.stream, launching));
        detail::Timeline& timeline = detail::timeline_of(stream);
        FERROCU_TRY(state_->holdings->admit(timeline));
        const std::scoped_lock lock(state_->mutex);
        FERROCU_TRY(api().graph_launch(state_->handle, lane.stream));
        state_->holdings->note(timeline);
        return {};
    };
    return detail::in_stream_order(stream, {&state_->tracked.region(), 1}, work)
        .map_error([&](const CudaError& error) { return error.during(launching); });
}

} // namespace ferrocu
