#define FERROCU_INT_STATUS
#include <cuda_utils.h>
#include <ferrocu/try.hpp>
#include <gpu_mem_util.h>

#include <cuda.h>
#include <stdlib.h>

import ferrocu.driver.detail;
import ferrocu.share.detail;
import ferrocu.capi;

using namespace ferrocu;
using detail::api;

namespace {

/// What a thread's GPU buffers have done to its stack of contexts.
struct ContextSwitch {
    /// The context that they last made current, if they had to.
    CUcontext left = nullptr;
    /// That is on top of the caller's own, which comes back when the last buffer is freed.
    bool is_pushed = false;
    /// What `start_gpu` had chosen by then.
    int started_gpu = -1;
    /// Names the thread, once it has allocated.
    std::uint64_t serial = 0;
};
thread_local ContextSwitch thread_switch;

/// The thread that allocated each live GPU buffer, since any thread may free it.
struct WorkBuffers {
    std::mutex mutex;
    std::map<void*, std::uint64_t> threads;
};

Result<> enter_for_buffer(void* buffer, CUcontext context) {
    CUcontext current = nullptr;
    FERROCU_TRY(api().ctx_get_current(&current));
    if (current != context) {
        const bool is_ours = current != nullptr && current == thread_switch.left;
        const bool pushes = current != nullptr && !is_ours;
        FERROCU_TRY(pushes ? api().ctx_push_current(context) : api().ctx_set_current(context));
        thread_switch.left = context;
        thread_switch.started_gpu = get_gpu_ind();
        thread_switch.is_pushed = pushes || (is_ours && thread_switch.is_pushed);
    }
    if (thread_switch.serial == 0) {
        thread_switch.serial = detail::next_serial();
    }
    auto& [mutex, threads] = detail::process_wide<WorkBuffers>();
    const std::scoped_lock lock(mutex);
    threads[buffer] = thread_switch.serial;
    return {};
}

Result<> free_on_gpu(void* buffer) {
    if (buffer == nullptr || detail::should_leak()) {
        return capi::free_plain(buffer, MemoryKind::device);
    }
    auto& [mutex, threads] = detail::process_wide<WorkBuffers>();
    // Before the free, after which another thread's buffer may have this address.
    std::unique_lock lock(mutex);
    auto entry = threads.extract(buffer);
    lock.unlock();
    auto freed = capi::free_plain(buffer, MemoryKind::device);
    lock.lock();
    if (!freed) {
        threads.insert(std::move(entry));
        return freed;
    }
    if (std::none_of(threads.begin(), threads.end(),
                     [](const auto& each) { return each.second == thread_switch.serial; })) {
        CUcontext current = nullptr;
        detail::call_with_retry(api().ctx_get_current, &current);
        // A caller that has since chosen a context or a GPU, or destroyed its own, keeps this one.
        if (thread_switch.is_pushed && current == thread_switch.left) {
            detail::call_with_retry(api().ctx_pop_current, nullptr);
            const int started = get_gpu_ind();
            unsigned long long id = 0;
            const CUresult code = api().ctx_get_id.raw(nullptr, &id);
            if ((started >= 0 && started != thread_switch.started_gpu) ||
                code == CUDA_ERROR_CONTEXT_IS_DESTROYED || code == CUDA_ERROR_INVALID_CONTEXT) {
                detail::call_with_retry(api().ctx_set_current, current);
            }
        }
        thread_switch = {};
    }
    return {};
}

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
        return enter_for_buffer(buffer, context.native());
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
        FERROCU_TRY(detail::size_in_bytes(length, 1));
        if (use_cuda == 0) {
            // Callers take NULL for a failure, and memalign gave them a pointer for 0 bytes.
            const std::size_t bytes = std::max<std::size_t>(length, 1);
            buffer = FERROCU_TRY(detail::allocate_host_pages(bytes)).data();
        } else if (length != 0) {
            buffer = FERROCU_TRY(allocate_on_gpu(length, bdf));
        }
        return {};
    });
    return buffer;
}

void work_buffer_free(void* buff, int use_cuda) {
    if (use_cuda != 0) {
        capi::legacy(__func__, [&] { return free_on_gpu(buff); });
    } else {
        free(buff);
    }
}
