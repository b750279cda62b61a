// ferrocu.h: errors, GPUs, contexts and streams.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>
#include <stdio.h>

import ferrocu.driver.detail;
import ferrocu.share.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::require;
using capi::with_output;
using detail::api;

const char* ferrocu_version() {
    return FERROCU_VERSION;
}

const char* ferrocu_status_name(int status) {
    static constexpr std::array names{"FERROCU_OK",
                                      "FERROCU_NO_DRIVER",
                                      "FERROCU_STUB_DRIVER",
                                      "FERROCU_DRIVER_MISMATCH",
                                      "FERROCU_NO_DEVICE",
                                      "FERROCU_UNSUPPORTED",
                                      "FERROCU_INVALID_ARGUMENT",
                                      "FERROCU_INVALID_SETTING",
                                      "FERROCU_OUT_OF_MEMORY",
                                      "FERROCU_EXPIRED",
                                      "FERROCU_ALREADY_REGISTERED",
                                      "FERROCU_CAPTURE",
                                      "FERROCU_NOT_PERMITTED",
                                      "FERROCU_DEVICE_FAULT",
                                      "FERROCU_COMPILATION",
                                      "FERROCU_IO",
                                      "FERROCU_OTHER"};
    static_assert(names.size() == FERROCU_OTHER + 1);
    const auto index = static_cast<std::size_t>(status);
    return index < names.size() ? names[index] : "unknown";
}

const char* ferrocu_last_error() {
    return capi::last_message();
}

ferrocu_status ferrocu_last_status() {
    return capi::last_status();
}

void ferrocu_set_error_handler(ferrocu_error_handler handler, void* user_data) {
    capi::set_handler(handler, user_data);
}

void ferrocu_print_error(const char* function, ferrocu_status /*status*/, const char* message,
                         void* /*user_data*/) {
    std::fprintf(stderr, "%s: %s\n", function != nullptr ? function : "ferrocu",
                 message != nullptr ? message : "failed");
}

void ferrocu_print_error_and_exit(const char* function, ferrocu_status status, const char* message,
                                  void* user_data) {
    ferrocu_print_error(function, status, message, user_data);
    std::exit(EXIT_FAILURE);
}

ferrocu_status ferrocu_device_count(int* count) {
    return with_output(__func__, count, "count", [] { return Device::count(); });
}

ferrocu_status ferrocu_device_find(const char* name, int* device) {
    return with_output(__func__, device, "device", [&]() -> Result<int> {
        FERROCU_TRY(require(name, "name"));
        return FERROCU_TRY(Device::find(name)).ordinal();
    });
}

ferrocu_status ferrocu_device_get_properties(int device, ferrocu_device_properties* properties) {
    return with_output(
        __func__, properties, "properties", [&]() -> Result<ferrocu_device_properties> {
            const auto gpu = FERROCU_TRY(Device::at(device));
            const auto rdma = FERROCU_TRY(rdma_capabilities(gpu));
            const DeviceProperties& is = gpu.properties();
            ferrocu_device_properties result{};
            is.name.copy(result.name, sizeof result.name - 1);
            is.uuid.to_string().copy(result.uuid, sizeof result.uuid - 1);
            is.pci_address.to_string().copy(result.pci_address, sizeof result.pci_address - 1);
            result.total_memory = is.total_memory;
            result.compute_major = is.compute_capability.major;
            result.compute_minor = is.compute_capability.minor;
            result.sm_count = gsl::narrow_cast<int>(is.sm_count);
            result.numa_node = is.numa_node.value_or(-1);
            result.has_gpu_direct_rdma = rdma.gpu_direct ? 1 : 0;
            result.has_dma_buf = rdma.dma_buf ? 1 : 0;
            return result;
        });
}

ferrocu_status ferrocu_context_primary(int device, CUcontext* context) {
    return with_output(__func__, context, "context", [&]() -> Result<CUcontext> {
        return FERROCU_TRY(detail::kept_primary(FERROCU_TRY(Device::at(device)))).native();
    });
}

ferrocu_status ferrocu_context_create(int device, CUcontext* context) {
    return with_output(__func__, context, "context", [&]() -> Result<CUcontext> {
        return capi::hand_over(FERROCU_TRY(Context::create(FERROCU_TRY(Device::at(device)))));
    });
}

ferrocu_status ferrocu_context_partition(int device, unsigned* sm_counts, size_t count,
                                         CUcontext* contexts) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(sm_counts, "sm_counts"));
        FERROCU_TRY(require(contexts, "contexts"));
        const auto parts = FERROCU_TRY(
            Context::partition(FERROCU_TRY(Device::at(device)), std::span(sm_counts, count)));
        for (std::size_t i = 0; i < count; ++i) {
            contexts[i] = capi::hand_over(parts[i]);
            sm_counts[i] = parts[i].sm_count();
        }
        return {};
    });
}

ferrocu_status ferrocu_context_synchronize(CUcontext context) {
    return guarded(__func__, [&]() -> Result<> {
        return FERROCU_TRY(Context::borrow(context)).synchronize();
    });
}

ferrocu_status ferrocu_context_destroy(CUcontext context) {
    return guarded(__func__, [&] { return capi::destroy_context(context); });
}

ferrocu_status ferrocu_stream_create(CUcontext context, int priority, CUstream* stream) {
    return with_output(__func__, stream, "stream", [&]() -> Result<CUstream> {
        return capi::keep(
            FERROCU_TRY(Stream::create(FERROCU_TRY(capi::context_for(context)), {priority})));
    });
}

ferrocu_status ferrocu_stream_create_blocking(CUcontext context, int priority, CUstream* stream) {
    return with_output(__func__, stream, "stream", [&]() -> Result<CUstream> {
        return capi::keep(
            FERROCU_TRY(Stream::create(FERROCU_TRY(capi::context_for(context)), {priority, true})));
    });
}

ferrocu_status ferrocu_stream_synchronize(CUstream stream) {
    return guarded(__func__, [&]() -> Result<> {
        const auto busy = FERROCU_TRY(capi::existing_stream_for(stream));
        return busy ? busy->synchronize() : Result<>();
    });
}

ferrocu_status ferrocu_stream_wait_for(CUstream stream, CUstream other) {
    return guarded(__func__, [&]() -> Result<> {
        const auto busy = FERROCU_TRY(capi::existing_stream_for(other));
        return busy ? FERROCU_TRY(capi::stream_for(stream)).wait_for(*busy) : Result<>();
    });
}

ferrocu_status ferrocu_stream_destroy(CUstream stream) {
    return guarded(__func__, [&]() -> Result<> {
        if (detail::is_special(stream)) {
            return fail(ErrorKind::invalid_argument, "destroy a stream",
                        "it is NULL or a default stream");
        }
        FERROCU_TRY(driver::load());
        if (capi::drop_stream(stream)) {
            return {};
        }
        const auto scope = FERROCU_TRY(FERROCU_TRY(detail::identify(stream))->enter());
        return api().stream_destroy(stream);
    });
}
