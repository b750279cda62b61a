/// What is known to come before a point in a stream, on other streams and on the host.
export module ferrocu.tracking:history;

export import ferrocu.support;

extern "C++" {
export namespace ferrocu::detail {

/// A point in one stream's work. Every stream has passed point 0.
using Point = std::uint64_t;

/// How far a stream is known to have come. Histories share it, so that they need not keep its
/// timeline alive.
struct Passed {
    Passed(std::uint64_t unique, std::optional<std::uint64_t> driver_id) noexcept
        : serial(unique), origin(driver_id ? *driver_id | std::uint64_t{1} << 63U : unique) {}

    [[nodiscard]] bool includes(Point wanted) const noexcept {
        return point.load(std::memory_order_acquire) >= wanted;
    }

    void raise(Point reached) noexcept {
        Point known = point.load();
        while (known < reached && !point.compare_exchange_weak(known, reached)) {
        }
    }

    /// The timeline's. Never reused, unlike its address.
    const std::uint64_t serial;
    /// Names the stream in failures. Unlike the serial, it is the same each time that one is
    /// borrowed.
    const std::uint64_t origin;
    std::atomic<Point> point = 0;
    /// How many of its host callbacks have returned.
    std::atomic<std::uint64_t> calls = 0;
};

/// A vector clock: for each of some streams, a point and a count of host callbacks. It is never
/// changed, so a mark or an event can share the one that it was recorded with.
class History {
public:
    struct Entry {
        std::shared_ptr<Passed> stream;
        Point point = 0;
        std::uint64_t calls = 0;
        /// How many waits have been added since the one that brought it.
        std::uint64_t age = 0;
    };

    /// Whether another history's points are taken over, or only its callbacks.
    enum class Order { certain, uncertain };

    /// This with `added` and all that came before it, less what has passed.
    [[nodiscard]] History with(const Entry& added, const History& before = {},
                               Order order = Order::certain) const;

    /// In falling order of serial.
    [[nodiscard]] std::span<const Entry> entries() const noexcept {
        return entries_ ? std::span<const Entry>(*entries_) : std::span<const Entry>();
    }

    /// The latest point of that stream, or 0.
    [[nodiscard]] Point point_of(std::uint64_t serial) const noexcept;
    [[nodiscard]] bool has_origin(std::uint64_t origin) const noexcept;
    [[nodiscard]] bool has_unfinished_calls() const noexcept;

    /// Notes that all of it has happened.
    void pass() const noexcept;

private:
    std::shared_ptr<const std::vector<Entry>> entries_;
};

/// A point in a stream, and what comes before it.
struct Checkpoint {
    std::shared_ptr<Passed> stream;
    Point point = 0;
    History history;

    void pass() const noexcept {
        stream->raise(point);
        history.pass();
    }
};

} // namespace ferrocu::detail
} // extern "C++"
