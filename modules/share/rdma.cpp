#include <ferrocu/try.hpp>

#include <cuda.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.memory.impl;
import ferrocu.share;
import ferrocu.share.detail;

namespace ferrocu {

using namespace detail;

namespace {

/// What nvidia-peermem pins GPU memory in.
constexpr std::size_t rdma_page = 64 * kib;

Result<bool> exports_pinned_memory(const Device& device) {
    if (FERROCU_TRY(driver::version()) < 13000) {
        return false;
    }
    // CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED, which the headers of 12.8 lack.
    const auto has = device.attribute(static_cast<CUdevice_attribute>(146));
    // Not knowing the attribute is a way of saying no.
    return has || has.error().code() == CUDA_ERROR_INVALID_VALUE
               ? Result<bool>(has.value_or(0) != 0)
               : fail(has.error());
}

} // namespace

Result<RdmaCapabilities> rdma_capabilities(const Device& device) {
    const auto get = [&](CUdevice_attribute which) { return device.attribute(which); };
    const int ordering = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING));
    RdmaCapabilities has;
    has.gpu_direct = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)) != 0;
    has.mapped_memory =
        FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) != 0;
    has.dma_buf = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) != 0;
    has.pinned_dma_buf = FERROCU_TRY(exports_pinned_memory(device));
    has.flush = (FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)) &
                 CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
    has.ordering = ordering >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES
                       ? RdmaScope::all_devices
                   : ordering >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER ? RdmaScope::owner
                                                                          : RdmaScope::none;
    return has;
}

Result<> flush_rdma_writes(const Context& context, RdmaScope scope) {
    const auto context_scope = FERROCU_TRY(record_of(context).enter());
    const auto has = FERROCU_TRY(rdma_capabilities(context.device()));
    if (scope <= has.ordering) {
        return {};
    }
    const CUresult code = !has.flush ? CUDA_ERROR_NOT_SUPPORTED
                                     : api().flush_gpu_direct_rdma_writes.raw(
                                           CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                           scope == RdmaScope::owner
                                               ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
                                               : CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
    if (code != CUDA_SUCCESS) {
        return fail(code, concat("flush RDMA writes to GPU ", context.device().ordinal()));
    }
    return {};
}

Result<std::span<std::byte>> detail::allocate_host_pages(std::size_t bytes) {
    const std::size_t size = round_up(FERROCU_TRY(size_in_bytes(bytes, 1)), host_page_size());
    void* pages = nullptr;
    if (posix_memalign(&pages, host_page_size(), size) != 0) {
        return fail(host_out_of_memory(size));
    }
    return std::span(static_cast<std::byte*>(pages), size);
}

Result<> detail::allocate_rdma_pages(const Context& context, std::size_t bytes,
                                     FunctionRef<Result<std::uint64_t>(std::size_t)> allocate) {
    std::uint64_t address = FERROCU_TRY(allocate(round_up(bytes, rdma_page)));
    // cuMemAlloc puts a small allocation anywhere in a huge page, and a whole one at its start.
    if (address % rdma_page != 0) {
        address = FERROCU_TRY(allocate(round_up(bytes, huge_page)));
    }
    const auto scope = FERROCU_TRY(record_of(context).enter());
    const unsigned on = 1;
    return api().pointer_set_attribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
}

Result<DeviceBuffer<std::byte>> detail::allocate_for_rdma(const Context& context,
                                                          std::size_t bytes) {
    if (FERROCU_TRY(size_in_bytes(bytes, 1)) == 0) {
        return {};
    }
    if (const auto has = FERROCU_TRY(rdma_capabilities(context.device()));
        !has.gpu_direct && !has.dma_buf) {
        return fail(ErrorKind::unsupported,
                    concat("allocate for RDMA on GPU ", context.device().ordinal()),
                    "it has neither GPUDirect RDMA nor dma-buf; use host memory");
    }
    DeviceBuffer<std::byte> buffer;
    FERROCU_TRY(allocate_rdma_pages(context, bytes, [&](std::size_t size) -> Result<std::uint64_t> {
        Block* block = FERROCU_TRY(allocate_block(nullptr, &context, nullptr, MemoryKind::device,
                                                  size, 1, std::source_location::current()));
        buffer =
            BufferAccess::adopt<std::byte, MemoryKind::device>(block, round_up(bytes, rdma_page));
        return buffer.native();
    }));
    return buffer;
}

Result<void*> detail::allocate_driver_pinned(const Context& context, std::size_t bytes) {
    auto& allocator = impl_in(context, slot_for(MemoryKind::pinned, false));
    void* pointer = nullptr;
    FERROCU_TRY(retry_when_full(allocator, bytes, [&]() -> Result<> {
        const auto scope = FERROCU_TRY(allocator.context->enter());
        FERROCU_TRY(check_room_to_pin(bytes));
        return api().mem_host_alloc(&pointer, bytes,
                                    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    }));
    return pointer;
}

Result<PinnedBuffer<std::byte>> detail::allocate_pinned_for_rdma(const Context& context,
                                                                 std::size_t bytes) {
    const std::size_t page = host_page_size();
    const std::size_t size = round_up(FERROCU_TRY(size_in_bytes(bytes, 1)), page);
    if (size == 0) {
        return {};
    }
    FERROCU_TRY(driver::load());
    drain(Drain::if_due);
    limit_dropped_host_memory();
    // The driver packs small allocations, and an export must not give away their neighbours.
    void* data = FERROCU_TRY(allocate_driver_pinned(context, size + page));
    Release frees{.context = record_of(context).root->ref(),
                  .stalls = Stalls::on_process,
                  .pinned_bytes = size + page,
                  .run = [data] { return api().mem_free_host(data); }};
    auto& owner = *new SingleOwner(std::move(frees),
                                   round_up(reinterpret_cast<std::uintptr_t>(data), page), size);
    return BufferAccess::adopt<std::byte, MemoryKind::pinned>(&owner.block, size);
}

Result<RdmaBuffer> RdmaBuffer::pinned(const Context& context, std::size_t bytes) {
    RdmaBuffer buffer;
    buffer.pinned_ = FERROCU_TRY(allocate_pinned_for_rdma(context, bytes));
    return buffer;
}

Result<RdmaBuffer> RdmaBuffer::on_host(std::size_t bytes) {
    RdmaBuffer buffer;
    if (bytes != 0) {
        const auto pages = FERROCU_TRY(allocate_host_pages(bytes));
        buffer.host_.reset(pages.data(), free);
        buffer.host_size_ = pages.size();
    }
    return buffer;
}

Result<RdmaBuffer> RdmaBuffer::on_device(const Context& context, std::size_t bytes) {
    RdmaBuffer buffer;
    buffer.device_ = FERROCU_TRY(allocate_for_rdma(context, bytes));
    return buffer;
}

void* RdmaBuffer::as_ptr() noexcept {
    return is_on_device() ? device_.as_ptr() : host_span().data();
}

std::size_t RdmaBuffer::size() const noexcept {
    return host_ ? host_size_ : is_on_device() ? device_.size() : pinned_.size();
}

std::span<std::byte> RdmaBuffer::host_span() noexcept {
    return host_ ? std::span(host_.get(), host_size_) : std::span(pinned_.data(), pinned_.size());
}

Result<DmaBuf> DmaBuf::of_region(const Region& region) {
    const auto operation = [&] {
        return concat("export ", format_size(region.bytes), " as a dma-buf");
    };
    FERROCU_TRY(check_alive({&region, 1}));
    if (region.bytes == 0) {
        return fail(ErrorKind::invalid_argument, operation(), "it cannot be empty");
    }
    const auto context = FERROCU_TRY(context_of(region));
    const auto scope = FERROCU_TRY(context->enter());
    const Device& device = context->device;
    const bool is_pinned = region.kind == MemoryKind::pinned;
    if (is_pinned && !FERROCU_TRY(exports_pinned_memory(device))) {
        return fail(ErrorKind::unsupported, operation(),
                    concat("GPU ", device.ordinal(),
                           " or its driver cannot export pinned memory; use ibv_reg_mr"));
    }
    if (!is_pinned && FERROCU_TRY(device.attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) == 0) {
        return fail(ErrorKind::unsupported, operation(),
                    concat("GPU ", device.ordinal(),
                           " or its kernel module lacks dma-buf; use ibv_reg_mr, or host memory"));
    }
    DmaBuf result;
    result.offset_ = region.address % host_page_size();
    result.size_ = round_up(result.offset_ + region.bytes, host_page_size());
    int descriptor = -1;
    const CUresult code = api().mem_get_handle_for_address_range.raw(
        &descriptor, region.address - result.offset_, result.size_,
        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    if (code == CUDA_ERROR_INVALID_VALUE || code == CUDA_ERROR_NOT_SUPPORTED) {
        return fail(ErrorKind::unsupported, operation(),
                    concat("the driver cannot export these pages; use ",
                           is_pinned ? "RdmaBuffer::pinned, or ferrocu_allocate_rdma_pinned in C"
                                     : "RdmaBuffer::on_device, or ferrocu_allocate_rdma in C"),
                    code);
    }
    if (code != CUDA_SUCCESS) {
        return fail(code, operation());
    }
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    result.descriptor_ = descriptor;
    if (region.block != nullptr) {
        ++region.block->holders;
        result.held_ = region.block;
    }
    return result;
}

DmaBuf& DmaBuf::operator=(DmaBuf&& other) noexcept {
    if (this != &other) {
        DmaBuf old;
        old.descriptor_ = std::exchange(descriptor_, std::exchange(other.descriptor_, -1));
        old.held_ = std::exchange(held_, std::exchange(other.held_, nullptr));
        offset_ = std::exchange(other.offset_, 0);
        size_ = std::exchange(other.size_, 0);
    }
    return *this;
}

DmaBuf::~DmaBuf() {
    if (descriptor_ >= 0) {
        close(descriptor_);
    }
    if (held_ != nullptr && !is_forked_child()) {
        unref(*held_);
    }
}

} // namespace ferrocu
