/// Which bytes some work reads and writes, in bounded space.
export module ferrocu.tracking:footprint;

export import ferrocu.tracking.region;
export import :history;

extern "C++" {
export namespace ferrocu::detail {

/// Disjoint ranges of addresses, each with the point of its latest use. When there are too many,
/// the closest are joined, so it may come to cover more than was added, and never less.
class RangeMap {
public:
    struct Range {
        std::uint64_t begin;
        std::uint64_t end;
        Point point;
    };

    /// Ranges up to the point `passed` may be forgotten.
    void add(Range added, Point passed);

    /// The latest point of any of those bytes, or 0.
    [[nodiscard]] Point latest(std::uint64_t begin, std::uint64_t end) const noexcept;

    /// In order of address.
    [[nodiscard]] std::span<const Range> ranges() const noexcept { return ranges_; }

private:
    void insert(Range added);
    void compact(Point passed);

    std::vector<Range> ranges_;
};

/// What one stream, graph or batch does to one block.
class Footprint {
public:
    void add(const Region& region, Point point, Point passed = 0);

    /// The latest point that an access to the region must come after, or 0.
    [[nodiscard]] Point conflict(const Region& region) const noexcept;

    /// The point of the latest use, and of the latest that others can be ordered after.
    [[nodiscard]] Point latest() const noexcept { return latest_; }
    [[nodiscard]] Point latest_ordered() const noexcept { return latest_ordered_; }

    /// Whether all the bytes that it reads or writes are in the region.
    [[nodiscard]] bool is_within(const Region& region) const noexcept;

    /// Appends regions that cover all of it, in the block of `model`.
    void list(const Region& model, std::vector<Region>& regions) const;

private:
    Point latest_ = 0;
    Point latest_ordered_ = 0;
    Point unbounded_ = 0;
    RangeMap reads_;
    RangeMap writes_;
};

} // namespace ferrocu::detail
} // extern "C++"
