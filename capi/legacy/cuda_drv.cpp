#include <cuda_drv.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.raw;
import ferrocu.capi;

using namespace ferrocu;
using capi::legacy;
using capi::require;
using detail::api;

namespace {

void store_if_wanted(int* output, unsigned value) {
    if (output != nullptr) {
        *output = gsl::narrow_cast<int>(value);
    }
}

} // namespace

int initialize_drv() {
    return legacy(__func__, [] { return driver::load().map([](auto) {}); });
}

int get_dev_attribute(int* ret_val, CUdevice dev, CUdevice_attribute attrib) {
    return legacy(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(ret_val, "ret_val"));
        *ret_val = FERROCU_TRY(FERROCU_TRY(Device::borrow(dev)).attribute(attrib));
        return {};
    });
}

int initialize_ctx(int device_id, CUcontext* ctx, int num_sms, int* total_sms, int* used_sms,
                   bool to_set) {
    return legacy(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(ctx, "ctx"));
        const auto device = FERROCU_TRY(Device::at(device_id));
        const unsigned total = device.properties().sm_count;
        const bool is_whole = num_sms <= 0 || static_cast<unsigned>(num_sms) >= total;
        const auto context =
            FERROCU_TRY(is_whole ? Context::create(device, {.scheduling = Scheduling::spin})
                                 : capi::next_partition(device, static_cast<unsigned>(num_sms)));
        if (is_whole) {
            capi::hand_over(context);
        }
        if (is_whole || to_set) {
            if (auto pushed = api().ctx_push_current(context.native()); !pushed) {
                [[maybe_unused]] const auto undone = capi::destroy_context(context.native());
                return pushed;
            }
        }
        *ctx = context.native();
        store_if_wanted(total_sms, total);
        store_if_wanted(used_sms, context.sm_count());
        return {};
    });
}

int initialize_stream(CUcontext ctx, CUstream* stream, int prio) {
    return legacy(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(stream, "stream"));
        *stream = FERROCU_TRY(detail::create_stream(*FERROCU_TRY(detail::identify(ctx)), {prio}));
        return {};
    });
}

int stream_sync(CUcontext ctx, CUstream stream) {
    return legacy(__func__, [&]() -> Result<> {
        const auto scope = FERROCU_TRY(FERROCU_TRY(capi::untracked_target(&stream, ctx)).enter());
        FERROCU_TRY(detail::refuse_capture(stream, "wait for a stream"));
        return detail::synchronize_after(stream, {});
    });
}

void* alloc_dev_mem(CUcontext ctx, uint64_t size_bytes) {
    void* pointer = nullptr;
    legacy(__func__, [&]() -> Result<> {
        if (FERROCU_TRY(detail::size_in_bytes(size_bytes, 1)) == 0) {
            return {};
        }
        const auto context = FERROCU_TRY(Context::borrow(ctx));
        pointer = FERROCU_TRY(capi::allocate_plain(context, MemoryKind::device, size_bytes));
        return {};
    });
    return pointer;
}

int free_dev_mem(CUcontext ctx, void* dev_ptr) {
    return legacy(__func__, [&]() -> Result<> {
        if (dev_ptr == nullptr) {
            return {};
        }
        const auto scope = FERROCU_TRY(FERROCU_TRY(detail::identify(ctx))->enter());
        return api().mem_free(capi::address_of(dev_ptr));
    });
}

int transfer_host_to_device(CUcontext ctx, void* dev_dest, void* host_src, uint64_t size_bytes,
                            CUstream* stream_ref) {
    return legacy(__func__, [&] {
        return capi::transfer(stream_ref, {host_src, MemoryKind::pageable},
                              {dev_dest, MemoryKind::device}, size_bytes, ctx);
    });
}

int transfer_device_to_host(CUcontext ctx, void* host_dest, void* dev_src, uint64_t size_bytes,
                            CUstream* stream_ref) {
    return legacy(__func__, [&] {
        return capi::transfer(stream_ref, {dev_src, MemoryKind::device},
                              {host_dest, MemoryKind::pageable}, size_bytes, ctx);
    });
}

int transfer_device_to_device(CUcontext ctx, void* dev_dest, void* dev_src, uint64_t size_bytes,
                              CUstream* stream_ref) {
    return legacy(__func__, [&] {
        return capi::transfer(stream_ref, {dev_src, MemoryKind::device},
                              {dev_dest, MemoryKind::device}, size_bytes, ctx);
    });
}

int pin_host_mem_with_cuda(void* host_ptr, uint64_t size_bytes) {
    return legacy(__func__, [&]() -> Result<> {
        if (FERROCU_TRY(detail::size_in_bytes(size_bytes, 1)) == 0) {
            return {};
        }
        FERROCU_TRY(require(host_ptr, "host_ptr"));
        FERROCU_TRY(driver::load());
        CUcontext current = nullptr;
        FERROCU_TRY(api().ctx_get_current(&current));
        const auto context = current != nullptr
                                 ? FERROCU_TRY(detail::identify(current))->shared_from_this()
                                 : capi::latest_context();
        if (context == nullptr) {
            return fail(ErrorKind::invalid_argument, "pin host memory",
                        "there is no context; call initialize_ctx first");
        }
        const auto scope = FERROCU_TRY(context->enter());
        return detail::pin(host_ptr, size_bytes);
    });
}
