#include <ferrocu/try.hpp>

import ferrocu.driver;
import ferrocu.stream.detail;
import ferrocu.memory.impl;

namespace ferrocu::detail {
namespace {

[[gnu::always_inline]] inline Result<Block*>
allocate_from(AllocatorImpl& allocator, const Stream* stream, const BufferRequest& request) {
    if (std::size_t bytes = 0;
        !__builtin_mul_overflow(request.count, request.element_size, &bytes) && bytes != 0)
        [[likely]] {
        const Timeline* home = stream != nullptr ? &timeline_of(*stream) : nullptr;
        if (Block* block = allocator.take_ready(home, bytes)) [[likely]] {
            return block;
        }
    }
    return allocate(allocator, stream, request.count, request.element_size, request.site);
}

} // namespace

Result<Block*> allocate_block(const Stream& stream, const BufferRequest& request) {
    return allocate_from(impl_in(StreamAccess::state(stream).context, Slot::pooled_memory), &stream,
                         request);
}

Result<Block*> allocate_block(const Context& context, const BufferRequest& request) {
    return allocate_from(impl_in(context, slot_for(request.kind, false)), nullptr, request);
}

Result<Block*> allocate_block(const Stream* stream, const Allocator& allocator,
                              const BufferRequest& request) {
    return allocate_from(*FERROCU_TRY(impl_of(allocator, request.kind)), stream, request);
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

Result<> note_regions(const Stream& stream, std::span<const Region> regions) {
    return submit(target_of(stream), regions, [](Operation&) { return Result<>(); });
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
    return PointerInfo{found.kind, FERROCU_TRY(Device::at(found.ordinal))};
}

void set_synchronous(std::optional<bool> on) noexcept {
    detail::choose_synchronous(on);
}

} // namespace ferrocu
