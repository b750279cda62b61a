#include <ferrocu/try.hpp>
#include <gpu_mem_util.h>

#include <stdlib.h>

import ferrocu.share.detail;
import ferrocu.capi;

using namespace ferrocu;

namespace {

Result<void*> allocate_on_gpu(std::size_t length, const char* bdf) {
    FERROCU_TRY(capi::require(bdf, "bdf"));
    const auto address = FERROCU_TRY(PciAddress::parse(bdf));
    const auto context = FERROCU_TRY(detail::kept_primary(FERROCU_TRY(Device::at(address))));
    void* buffer = nullptr;
    const auto allocate = [&](std::size_t bytes) -> Result<std::uint64_t> {
        FERROCU_TRY(capi::free_plain(buffer, MemoryKind::device));
        buffer = nullptr;
        buffer = FERROCU_TRY(capi::allocate_plain(context, MemoryKind::device, bytes));
        return capi::address_of(buffer);
    };
    auto ready = detail::allocate_rdma_pages(context, length, allocate).and_then([&] {
        return set_current_device(context.device());
    });
    if (!ready) {
        [[maybe_unused]] const auto undone = capi::free_plain(buffer, MemoryKind::device);
        return fail(std::move(ready.error()));
    }
    return buffer;
}

} // namespace

void* work_buffer_alloc(size_t length, int use_cuda, const char* bdf) {
    void* buffer = nullptr;
    capi::legacy(__func__, [&]() -> Result<> {
        if (FERROCU_TRY(detail::size_in_bytes(length, 1)) == 0) {
            return {};
        }
        if (use_cuda != 0) {
            buffer = FERROCU_TRY(allocate_on_gpu(length, bdf));
        } else {
            buffer = FERROCU_TRY(detail::allocate_host_pages(length)).data();
        }
        return {};
    });
    return buffer;
}

void work_buffer_free(void* buff, int use_cuda) {
    if (use_cuda != 0) {
        capi::legacy(__func__, [&] { return capi::free_plain(buff, MemoryKind::device); });
    } else {
        free(buff);
    }
}
