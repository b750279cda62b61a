/// Ranges and marks for a profiler (NVTX). They need no driver, and with no profiler attached each
/// costs a few nanoseconds.
export module ferrocu.trace;

import ferrocu.std;

export namespace ferrocu {

struct Colour {
    std::uint8_t red = 0;
    std::uint8_t green = 0;
    std::uint8_t blue = 0;
};

namespace detail {

/// The two halves of a `TraceRange`, for callers that have no scope to hold one.
void push_range(gsl::czstring name, std::optional<Colour> colour = {}) noexcept;
void pop_range() noexcept;

} // namespace detail

/// Names this thread's time until it is dropped. Ranges nest.
///
///     const ferrocu::TraceRange range("assemble", ferrocu::Colour{0, 128, 255});
class [[nodiscard]] TraceRange {
public:
    [[nodiscard]] explicit TraceRange(gsl::czstring name,
                                      std::optional<Colour> colour = {}) noexcept {
        detail::push_range(name, colour);
    }

    [[nodiscard]] explicit TraceRange(const std::string& name,
                                      std::optional<Colour> colour = {}) noexcept
        : TraceRange(name.c_str(), colour) {}

    TraceRange(const TraceRange&) = delete;
    TraceRange& operator=(const TraceRange&) = delete;
    ~TraceRange() { detail::pop_range(); }
};

/// Names this instant.
void trace_mark(gsl::czstring name, std::optional<Colour> colour = {}) noexcept;
void trace_mark(const std::string& name, std::optional<Colour> colour = {}) noexcept;

} // namespace ferrocu
