module;

#include <cuda.h>

export module ferrocu.kernel:graph;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import ferrocu.stream;

extern "C++" {
export namespace ferrocu {

/// Work that was recorded once, to be launched many times. Copies share it, and any thread may use
/// it. It holds the buffers and modules that were used or allocated in its capture, so they can be
/// dropped.
class Graph {
public:
    /// Records what `work` queues on the stream, and on streams that wait for it and are waited for
    /// in turn. None of that runs yet. However `work` ends, the stream is usable afterwards.
    ///
    /// Errors: the one that `work` returns; `capture` for the default stream, for one that is being
    /// captured, or if `work` invalidated the capture.
    ///
    ///     auto step = FERROCU_TRY(Graph::capture(stream, [&] { return kernel.launch(stream, grid);
    ///     }));
    [[nodiscard]] static Result<Graph> capture(const Stream& stream,
                                               const std::function<Result<>()>& work);

    /// An executable graph that other code made in `context`, and will destroy.
    ///
    /// Safety: it must exist whenever this is launched, and nothing tracks the memory that it uses.
    [[nodiscard]] static Result<Graph> borrow(const Context& context, CUgraphExec handle);

    /// The same, but it is destroyed with the last copy.
    [[nodiscard]] static Result<Graph> adopt(const Context& context, CUgraphExec handle);

    Graph(const Graph&) = default;
    Graph& operator=(const Graph&) = default;
    ~Graph() = default;

    [[nodiscard]] CUgraphExec native() const noexcept;

    /// Leaves it to you to destroy. This and its copies are borrowed from then on.
    ///
    /// Errors: `invalid_argument` if it is borrowed already.
    /// Safety: only they hold its buffers and modules, so keep those, or this, while you launch it.
    [[nodiscard]] Result<CUgraphExec> release();

    /// Records `work` as `capture` does, for this graph and its copies to run from now on. Queued
    /// launches keep the old work. It gives true if the driver updated the graph in place, which is
    /// quicker, and false if the work had another shape or the graph was borrowed, so that `native`
    /// is a new handle.
    ///
    /// Errors, which leave the graph as it was: those of `capture`; `invalid_argument` for a stream
    /// of another context.
    [[nodiscard]] Result<bool> update(const Stream& stream,
                                      const std::function<Result<>()>& work) const;

    /// Queues the recorded work. Launches of one graph run one at a time.
    ///
    /// Errors: `expired` if a vector that it uses has moved, or a registration or an IPC import has
    /// ended; `capture`, also if a buffer that shares a temporary's memory was written from
    /// outside.
    [[nodiscard]] Result<> launch(const Stream& stream) const;

private:
    struct State;

    explicit Graph(std::shared_ptr<State> state) noexcept : state_(std::move(state)) {}

    std::shared_ptr<State> state_;
};

} // namespace ferrocu
} // extern "C++"
