/// Ranges and marks for a profiler (NVTX). They need no driver, and with no profiler attached each
/// costs a few nanoseconds.
export module ferrocu.trace;

import ferrocu.std;

extern "C++" {
export namespace ferrocu {

struct Color {
    std::uint8_t red = 0;
    std::uint8_t green = 0;
    std::uint8_t blue = 0;
};

namespace detail {

/// The two halves of a `TraceRange`, for callers that have no scope to hold one.
void push_range(const char* name, std::optional<Color> color = {}) noexcept;
void pop_range() noexcept;

/// A range of the library's own work. It is in the NVTX domain "ferrocu", so that it does not nest
/// with the program's ranges and a profiler can leave it out.
class [[nodiscard]] LibraryRange {
public:
    explicit LibraryRange(const char* name) noexcept;
    LibraryRange(const LibraryRange&) = delete;
    LibraryRange& operator=(const LibraryRange&) = delete;
    ~LibraryRange();
};

} // namespace detail

/// Names this thread's time until it is dropped. Ranges nest.
///
///     const ferrocu::TraceRange range("assemble", ferrocu::Color{0, 128, 255});
class [[nodiscard]] TraceRange {
public:
    [[nodiscard]] explicit TraceRange(const char* name, std::optional<Color> color = {}) noexcept {
        detail::push_range(name, color);
    }

    [[nodiscard]] explicit TraceRange(const std::string& name,
                                      std::optional<Color> color = {}) noexcept
        : TraceRange(name.c_str(), color) {}

    TraceRange(const TraceRange&) = delete;
    TraceRange& operator=(const TraceRange&) = delete;
    ~TraceRange() { detail::pop_range(); }
};

/// Names this instant.
void trace_mark(const char* name, std::optional<Color> color = {}) noexcept;
void trace_mark(const std::string& name, std::optional<Color> color = {}) noexcept;

} // namespace ferrocu
} // extern "C++"
