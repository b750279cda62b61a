/// The steps of `submit` that order an operation after earlier uses, and record its own.
export module ferrocu.tracking:order;

export import :submit;

extern "C++" {
export namespace ferrocu::detail {

[[nodiscard]] bool touches_host_range(std::span<const Region> regions, Access access) noexcept;

/// A call with no stream comes after all that was queued on its buffers, on any stream.
[[nodiscard]] Result<> order_blocking(Operation& operation, std::span<const Region> regions);

/// Whether this thread has ordered and recorded just these uses at that point already.
[[nodiscard]] bool is_repeated(const Timeline& timeline, std::span<const Region> regions,
                               Point point) noexcept;

/// Orders an operation that is not being captured. On a lazy timeline it also records the uses, at
/// `point`, which is otherwise 0.
[[nodiscard]] Result<> order_queued(const StreamTarget& target, Operation& operation,
                                    std::span<const Region> regions, Point point);

/// Records the uses of the work just queued, unless they are recorded at that point already.
void record_queued(const Operation& operation, std::span<const Region> regions, Point recorded);

/// Captured work runs when its graph does, so other work is not ordered with it here.
[[nodiscard]] Result<> submit_captured(const StreamTarget& target, Operation& operation,
                                       std::span<const Region> regions,
                                       FunctionRef<Result<>(Operation&)> enqueue);

} // namespace ferrocu::detail
} // extern "C++"
