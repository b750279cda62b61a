/// Memory for network cards: GPUDirect RDMA and dma-buf. The verbs calls are yours to make.
export module ferrocu.share:rdma;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.tracking.region;
import ferrocu.context;
import ferrocu.memory;

extern "C++" {
export namespace ferrocu {

/// Which GPUs see a network card's finished writes.
enum class RdmaScope { none, owner, all_devices };

struct RdmaCapabilities {
    /// Plain device memory can go to `ibv_reg_mr`, given the nvidia-peermem kernel module.
    bool gpu_direct = false;
    /// So can memory that `cuMemCreate` was asked to make fit for it.
    bool mapped_memory = false;
    /// Device memory can be exported as a dma-buf.
    bool dma_buf = false;
    /// So can pinned memory from `RdmaBuffer::pinned` or `cuMemHostAlloc`.
    bool pinned_dma_buf = false;
    /// The host can flush the card's writes.
    bool flush = false;
    /// Who sees them with no flush.
    RdmaScope ordering = RdmaScope::none;
};

[[nodiscard]] Result<RdmaCapabilities> rdma_capabilities(const Device& device);

/// Makes the card's finished writes to the context's memory visible to kernels, also running ones.
/// It does nothing if the GPU orders them that far by itself.
///
/// Errors: `unsupported` if the GPU can do neither.
[[nodiscard]] Result<> flush_rdma_writes(const Context& context,
                                         RdmaScope scope = RdmaScope::owner);

/// Bytes on the host or on a GPU, for `ibv_reg_mr(domain, buffer.as_ptr(), buffer.size(), access)`.
///
/// Safety: the card's use is not tracked. Deregister the memory before this is dropped.
class RdmaBuffer {
public:
    RdmaBuffer() = default;

    /// Whole pages of ordinary memory. It needs no driver.
    [[nodiscard]] static Result<RdmaBuffer> on_host(std::size_t bytes);

    /// Whole pages of pinned memory, of the kind that can be exported as a dma-buf.
    [[nodiscard]] static Result<RdmaBuffer> pinned(const Context& context, std::size_t bytes);

    /// Plain device memory in whole pages of 64 KiB, on which the driver's blocking copies and
    /// fills have really finished when they return.
    ///
    /// Errors: `unsupported` if the GPU has neither GPUDirect RDMA nor dma-buf; `out_of_memory`.
    [[nodiscard]] static Result<RdmaBuffer> on_device(const Context& context, std::size_t bytes);

    [[nodiscard]] void* as_ptr() noexcept;

    /// What was asked for, rounded up.
    [[nodiscard]] std::size_t size() const noexcept;

    [[nodiscard]] bool is_on_device() const noexcept { return !device_.empty(); }

    /// The bytes. The span of the side that they are not on is empty.
    [[nodiscard]] DeviceSpan<std::byte> device_span() noexcept { return device_.span(); }
    [[nodiscard]] std::span<std::byte> host_span() noexcept;

    /// The bytes if `pinned` made them, and otherwise empty.
    [[nodiscard]] PinnedSpan<std::byte> pinned_span() noexcept { return pinned_.span(); }

private:
    PinnedBuffer<std::byte> pinned_;
    DeviceBuffer<std::byte> device_;
    std::shared_ptr<std::byte> host_;
    std::size_t host_size_ = 0;
};

/// An owned dma-buf descriptor for the whole pages under some device or pinned memory, which is not
/// reused while this lives.
///
///     ibv_reg_dmabuf_mr(domain, exported.offset(), span.size_bytes(), span.native(),
///                       exported.native(), access);
class DmaBuf {
public:
    /// Errors: `unsupported` if the GPU or that memory cannot be exported, naming what can;
    /// `invalid_argument` if it is empty; `expired`.
    template <GpuMemory M>
        requires(decltype(std::declval<M&>().span())::kind != MemoryKind::managed)
    [[nodiscard]] static Result<DmaBuf> of(M&& memory) {
        return of_region(detail::region_of(memory));
    }

    DmaBuf(DmaBuf&& other) noexcept { *this = std::move(other); }
    DmaBuf& operator=(DmaBuf&& other) noexcept;
    ~DmaBuf();

    /// The descriptor, which is closed on exec.
    [[nodiscard]] int native() const noexcept { return descriptor_; }

    /// Where the memory's first byte is in it.
    [[nodiscard]] std::size_t offset() const noexcept { return offset_; }

    /// Its own length, a multiple of the host's page size.
    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    /// Leaves the descriptor for you to close. Safety: keep the buffer for as long as it is used.
    [[nodiscard]] int into_raw() && noexcept { return std::exchange(descriptor_, -1); }

private:
    DmaBuf() = default;
    [[nodiscard]] static Result<DmaBuf> of_region(const detail::Region& region);

    int descriptor_ = -1;
    std::size_t offset_ = 0;
    std::size_t size_ = 0;
    detail::Block* held_ = nullptr;
};

} // namespace ferrocu
} // extern "C++"
