#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>
#include <stdio.h>

import ferrocu.std;
import ferrocu;
import ferrocu.driver;
import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::require;
using detail::api;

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

ferrocu_status ferrocu_context_destroy(CUcontext context) {
    return guarded(__func__, [&] { return capi::destroy_context(context); });
}

ferrocu_status ferrocu_stream_destroy(CUstream stream) {
    return guarded(__func__, [&]() -> Result<> {
        if (detail::is_special(stream)) {
            return fail(ErrorKind::invalid_argument, "destroy a stream",
                        "it is NULL or a default stream");
        }
        const auto entered =
            FERROCU_TRY(detail::Entered::enter(*FERROCU_TRY(detail::identify(stream))->root));
        return api().stream_destroy(stream);
    });
}

ferrocu_status ferrocu_unpin(void* host_pointer) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(host_pointer, "host_pointer"));
        FERROCU_TRY(driver::load());
        const auto address = reinterpret_cast<std::uintptr_t>(host_pointer);
        const auto found = FERROCU_TRY(detail::locate(address));
        if (found.kind != MemoryKind::pinned) {
            return fail(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
                        "unpin " + detail::format_address(address));
        }
        const auto entered = FERROCU_TRY(
            detail::Entered::enter(*FERROCU_TRY(detail::identify(found.context))->root));
        const detail::Relaxed relaxed;
        return api().mem_host_unregister(host_pointer);
    });
}
