module;

#include <cuda.h>

export module ferrocu.stream:queue;

import :event;

extern "C++" {
export namespace ferrocu::detail {

struct StreamState;
struct StreamAccess;

/// A function to run on the host in stream order.
struct Callback {
    virtual ~Callback() = default;
    [[nodiscard]] virtual Result<> run() = 0;
};

template <class T>
inline constexpr bool is_result = false;
template <class T>
inline constexpr bool is_result<Result<T>> = true;

} // namespace ferrocu::detail

export namespace ferrocu {

struct StreamOptions {
    /// Within `Context::priority_range`, or clamped to it. Smaller is more urgent.
    int priority = 0;
    /// Its work waits for the default stream's earlier work, and the other way round, as that of a
    /// stream from `cudaStreamCreate` does. A partition has no such streams.
    bool blocking = false;
};

/// A queue of GPU work that runs in order. Copies share it, and any thread may use it. Dropping
/// it does not wait: queued work still runs.
class Stream {
public:
    /// A new stream, which is not ordered with the default stream unless it is `blocking`.
    [[nodiscard]] static Result<Stream> create(const Context& context, StreamOptions options = {});

    /// The context's default ("legacy") stream, where runtime-API code works unless told otherwise.
    [[nodiscard]] static Result<Stream> default_of(const Context& context);

    /// A stream that other code made, and will destroy. The special handles mean the current
    /// context's, or with none the primary context's of GPU 0; use the per-thread one only on the
    /// thread that borrowed it.
    ///
    /// Safety: it must exist whenever work is queued through this. Buffers may outlive it.
    [[nodiscard]] static Result<Stream> borrow(CUstream handle);

    /// The same, but the special handles mean this context's.
    [[nodiscard]] static Result<Stream> borrow(const Context& context, CUstream handle);

    /// Takes over a stream that other code made. It is destroyed with the last copy.
    ///
    /// Errors: `invalid_argument` for a default stream; `capture` while it is being captured.
    [[nodiscard]] static Result<Stream> adopt(CUstream handle);

    Stream(const Stream&) = default;
    Stream& operator=(const Stream&) = default;
    ~Stream() = default;

    [[nodiscard]] CUstream native() const noexcept;
    [[nodiscard]] const Context& context() const noexcept;
    [[nodiscard]] Result<int> priority() const;
    [[nodiscard]] Result<bool> is_capturing() const;

    /// Leaves it to you to destroy, and is borrowed from then on. Your later work on the buffers
    /// that were made with it needs `note_use`.
    ///
    /// Errors: `invalid_argument` if it is borrowed already, or has copies; `capture`.
    [[nodiscard]] Result<CUstream> release();

    /// Whether all its work has finished. Errors: `capture`, which leaves the capture intact.
    [[nodiscard]] Result<bool> is_done() const;

    /// Waits for all its work.
    ///
    /// Errors: `capture`, which leaves the capture intact; and once each, the failure of one of its
    /// callbacks, and a bad index in its `gather` or `scatter`.
    [[nodiscard]] Result<> synchronize() const;

    /// The same, but gives false once that time has passed. Errors: likewise; `invalid_argument`
    /// for a time that is not a number.
    [[nodiscard]] Result<bool> synchronize_for(Seconds limit) const;

    /// Moves the event to the end of the work queued so far.
    [[nodiscard]] Result<> record(const Event& event) const;

    /// A new event, at the end of the work queued so far.
    [[nodiscard]] Result<Event> record(EventOptions options = {}) const;

    /// Makes later work wait for the event's latest record. The host does not wait.
    ///
    /// Errors: `capture`, which leaves the capture intact, if this stream is being captured and the
    /// record is outside that capture and unfinished.
    [[nodiscard]] Result<> wait_for(const Event& event) const;

    /// Makes later work wait for all that is now queued on another stream.
    [[nodiscard]] Result<> wait_for(const Stream& other) const;

    /// Runs `function` on a driver thread after the work queued so far, and before later work.
    ///
    /// It may drop any ferrocu object, but other operations there fail with `not_permitted`. If it
    /// throws or returns a failed `Result`, the next `synchronize` of the stream or of the context
    /// reports that. Errors: `capture`.
    template <std::invocable Function>
    [[nodiscard]] Result<> call(Function function) const {
        struct Holder final : detail::Callback {
            explicit Holder(Function&& given) : held(std::move(given)) {}
            Result<> run() override {
                if constexpr (detail::is_result<std::remove_cvref_t<decltype(held())>>) {
                    const auto& result = held();
                    return result ? Result<>() : fail(result.error());
                } else {
                    held();
                    return {};
                }
            }
            Function held;
        };
        return enqueue(std::make_unique<Holder>(std::move(function)));
    }

    bool operator==(const Stream& other) const noexcept;

private:
    friend struct detail::StreamAccess;

    explicit Stream(std::shared_ptr<detail::StreamState> state) noexcept
        : state_(std::move(state)) {}
    [[nodiscard]] Result<> enqueue(std::unique_ptr<detail::Callback> callback) const;

    std::shared_ptr<detail::StreamState> state_;
};

} // namespace ferrocu
} // extern "C++"
