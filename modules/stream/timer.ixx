export module ferrocu.stream:timer;

import :queue;

extern "C++" {
export namespace ferrocu {

/// A stopwatch for one stream's work, by the GPU's clock.
class Timer {
public:
    /// Starts timing from the end of the work queued so far.
    [[nodiscard]] static Result<Timer> start(const Stream& stream);

    Timer(Timer&&) = default;
    Timer& operator=(Timer&&) = default;
    ~Timer() = default;

    [[nodiscard]] Result<> restart();

    /// Waits for the work queued since the start, gives its time, and starts again from there.
    [[nodiscard]] Result<Seconds> split();

    /// `amount` a second, over a `split`.
    [[nodiscard]] Result<double> throughput(std::size_t amount);

private:
    Timer(const Stream& stream, const Event& start, const Event& stop) noexcept
        : stream_(stream), start_(start), stop_(stop) {}

    Stream stream_;
    Event start_;
    Event stop_;
};

} // namespace ferrocu
} // extern "C++"
