/// What the C layer needs of this module.
export module ferrocu.share.detail;

export import ferrocu.tracking;
export import ferrocu.context;
export import ferrocu.memory;

extern "C++" {
export namespace ferrocu::detail {

/// The GPU's primary context, which stays open until the process ends.
[[nodiscard]] Result<Context> kept_primary(const Device& device);

/// Whether anything has the GPU's primary context open. Opening it takes hundreds of MiB there.
[[nodiscard]] Result<bool> is_primary_open(const Device& device);

/// Where a call to the runtime API would work: the current context, or else the primary context
/// of GPU 0. It is not made current.
[[nodiscard]] Result<ContextRecord*> implied_context();

/// Whole pages that can be given to `free`. `bytes` is not 0.
[[nodiscard]] Result<std::span<std::byte>> allocate_host_pages(std::size_t bytes);

/// Gets plain device memory in whole RDMA pages from `allocate`, and sets SYNC_MEMOPS on it. If the
/// first allocation is not aligned, `allocate` is called again, and must free that one.
[[nodiscard]] Result<>
allocate_rdma_pages(const Context& context, std::size_t bytes,
                    FunctionRef<Result<std::uint64_t>(std::size_t)> allocate);

/// Memory from `cuMemHostAlloc`, which is the caller's to free. Pinned buffers are registered pages
/// instead, which is quicker, but which `cuMemFreeHost` refuses and the driver need not export.
[[nodiscard]] Result<void*> allocate_driver_pinned(const Context& context, std::size_t bytes);

/// A buffer as `RdmaBuffer::pinned` makes it.
[[nodiscard]] Result<PinnedBuffer<std::byte>> allocate_pinned_for_rdma(const Context& context,
                                                                       std::size_t bytes);

/// A plain buffer as `RdmaBuffer::on_device` makes it.
[[nodiscard]] Result<DeviceBuffer<std::byte>> allocate_for_rdma(const Context& context,
                                                                std::size_t bytes);

} // namespace ferrocu::detail
} // extern "C++"
