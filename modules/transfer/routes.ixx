/// What the routes of ranges, boxes and batches share.
export module ferrocu.transfer.routes;

export import ferrocu.transfer.detail;

extern "C++" {
export namespace ferrocu::detail {

/// Each queues its copy by the fastest route.
[[nodiscard]] Result<> route(Operation& operation, const Box& box);
[[nodiscard]] Result<> route(Operation& operation, const Pieces& pieces);

/// For an operation on a host range: whether it is being captured. Errors: `capture` if its
/// `HostRule` forbids that.
[[nodiscard]] Result<bool> check_host_rule(const Operation& operation);

/// Fails if a host range is device memory, which the driver would read as the host's.
[[nodiscard]] Result<> refuse_device_memory(Operation& operation, const Region& host);

/// Whether a host range is managed memory that only the driver can copy while any kernel runs.
[[nodiscard]] inline bool is_closed_to_host(Operation& operation, std::uint64_t address) {
    return !operation.root.has_concurrent_managed &&
           operation.classifier.locate(address).value_or(Location()).kind == MemoryKind::managed;
}

/// Follows the driver's own call for a short upload. False if the driver refused the range, as it
/// does one that is only partly pinned.
[[nodiscard]] Result<bool> after_short_upload(Operation& operation, const Region& host,
                                              Result<> sent);

/// Whether the driver's own call serves: with no host range, or by its rules between two on the
/// host.
[[nodiscard]] inline bool is_left_to_driver(const Operation& operation, const Region& from,
                                            const Region& to) noexcept {
    return std::min(from.kind, to.kind) != MemoryKind::pageable ||
           (operation.host_rule == HostRule::driver &&
            std::max(from.kind, to.kind) <= MemoryKind::pinned);
}

/// Whether they are in the memory of two different GPUs.
[[nodiscard]] Result<bool> is_between_gpus(Operation& operation, const Region& from,
                                           const Region& to);

/// Readies a copy that the host makes itself, between a host range and pinned memory. False if it
/// must be left to the driver.
[[nodiscard]] Result<bool> prepare_host_copy(Operation& operation, const Region& from,
                                             const Region& to);

/// Call after giving the driver pageable memory. A GPU that reaches such memory copies it in stream
/// order, but the C layer promises to be done with it on return.
[[nodiscard]] Result<> finish_with_pageable(Operation& operation);

/// The error for a host range that turns out to be device memory.
[[nodiscard]] CudaError device_as_host();

} // namespace ferrocu::detail
} // extern "C++"
