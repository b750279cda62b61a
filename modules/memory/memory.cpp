#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver;
import ferrocu.stream.detail;
import ferrocu.memory.impl;

namespace ferrocu::detail {

Result<Block*> allocate_block(const Stream* stream, const Context* context,
                              const Allocator* allocator, MemoryKind kind, std::size_t count,
                              std::size_t element_size, std::source_location site) {
    return guard_host_heap([&]() -> Result<Block*> {
        AllocatorImpl& impl = allocator != nullptr
                                  ? *FERROCU_TRY(impl_of(*allocator, kind))
                                  : impl_in(stream != nullptr ? stream->context() : *context,
                                            slot_for(kind, stream != nullptr));
        return allocate(impl, stream, count, element_size, site);
    });
}

CudaError slice_error(std::size_t offset, std::size_t count, std::size_t size) {
    return {ErrorKind::invalid_argument, concat("take ", count, " elements at ", offset),
            concat("there are only ", size)};
}

Result<> check_cast(const Region& region, std::size_t size, std::size_t alignment) {
    if (region.bytes % size == 0 && region.address % alignment == 0) {
        return {};
    }
    return fail(ErrorKind::invalid_argument,
                concat("view ", region.bytes, " bytes as elements of ", size),
                region.bytes % size != 0 ? std::string("they do not divide evenly")
                                         : concat("the address is not aligned to ", alignment));
}

Result<Context> context_of_memory(const Region& region) {
    if (region.block == nullptr && region.address == 0) {
        return fail(ErrorKind::invalid_argument, "find the context of a buffer",
                    "it has no memory");
    }
    FERROCU_TRY(check_alive({&region, 1}));
    const ContextRef context = FERROCU_TRY(context_of(region));
    if (!context->is_alive()) {
        return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "find the context of a buffer");
    }
    return Context::borrow(context->root->handle);
}

Result<> submit_use(const Stream& stream, std::span<const Region> regions) {
    StreamTarget target = target_of(stream);
    target.is_queued = true;
    return submit(target, regions, [](Operation&) { return Result<>(); });
}

} // namespace ferrocu::detail

namespace ferrocu {

Result<PointerInfo> inspect(const void* pointer) {
    FERROCU_TRY(driver::load());
    if (pointer == nullptr) {
        return PointerInfo{};
    }
    const auto found = FERROCU_TRY(detail::locate(reinterpret_cast<std::uintptr_t>(pointer)));
    if (found.kind == MemoryKind::pageable || found.kind == MemoryKind::pinned) {
        return PointerInfo{found.kind, std::nullopt};
    }
    const Device device = FERROCU_TRY(Device::at(found.ordinal));
    return PointerInfo{found.kind, device};
}

void set_synchronous(std::optional<bool> on) noexcept {
    detail::choose_synchronous(on);
}

} // namespace ferrocu
