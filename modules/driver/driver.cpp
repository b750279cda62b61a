#include <ferrocu/try.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <pthread.h>

import ferrocu.support;
import ferrocu.error;
import ferrocu.driver.detail;

namespace ferrocu {

using namespace detail;

namespace {

constexpr int oldest_driver = 12000;
constexpr const char* loading = "load the CUDA driver";

// None of this has a destructor: objects in statics use it until the process ends.
std::mutex load_mutex;
void* library = nullptr;
PFN_cuGetProcAddress_v12000 get_proc_address = nullptr;
int driver_version = 0;
CUresult resolve_failure = CUDA_SUCCESS;
std::atomic<bool> leaking = false;

/// The usual causes of a code when it is the driver's start that gives it.
std::string_view advice_for(CUresult code) noexcept {
    switch (code) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return "the driver reserves many addresses, so lift `ulimit -v`, and under "
               "AddressSanitizer set ASAN_OPTIONS=protect_shadow_gap=0";
    case CUDA_ERROR_NOT_INITIALIZED:
        return "check that this is no child forked after its parent used CUDA, and that "
               "nvidia-smi works";
    case CUDA_ERROR_OPERATING_SYSTEM:
    case CUDA_ERROR_NOT_PERMITTED:
        return "check that this user may open /dev/nvidia*, and that no sandbox forbids the "
               "driver's system calls";
    case CUDA_ERROR_DEVICE_NOT_LICENSED: return "`nvidia-smi -q` shows the licence's state";
    case CUDA_ERROR_MPS_CONNECTION_FAILED:
    case CUDA_ERROR_MPS_RPC_FAILURE:
    case CUDA_ERROR_MPS_SERVER_NOT_READY:
    case CUDA_ERROR_MPS_MAX_CLIENTS_REACHED:
    case CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED:
        return "check CUDA_MPS_PIPE_DIRECTORY, and the log of nvidia-cuda-mps-control";
    case CUDA_ERROR_UNKNOWN:
        return "check that the module nvidia_uvm is loaded and that /dev/nvidia-uvm can be opened; "
               "after a suspend, load that module again";
    // Their own text says what to do.
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: return {};
    default:
        return "check that nvidia-smi lists a GPU, and that a container was given access to it";
    }
}

CudaError start_error(CUresult code) {
    const CudaError error(code, loading);
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible != nullptr && code == CUDA_ERROR_NO_DEVICE) {
        return {error.kind(), loading,
                concat("the driver found no GPU with CUDA_VISIBLE_DEVICES set to ", quote(visible),
                       "; correct or unset it"),
                code};
    }
    if (visible != nullptr && code == CUDA_ERROR_INVALID_DEVICE) {
        return {error.kind(), loading,
                concat("the driver refused CUDA_VISIBLE_DEVICES set to ", quote(visible),
                       "; name each GPU once, by its ordinal or by its UUID from `nvidia-smi -L`"),
                code};
    }
    const std::string_view advice = advice_for(code);
    return {error.kind(), loading, concat(error.cause(), advice.empty() ? "" : "; ", advice), code};
}

Result<> open_library() {
    const std::string chosen = path_setting("FERROCU_DRIVER");
    const bool is_chosen = !chosen.empty();
    // Never closed: the driver starts threads of its own.
    library = dlopen(is_chosen ? chosen.c_str() : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        return fail(ErrorKind::no_driver, loading,
                    concat(dlerror(), is_chosen ? "; correct or unset FERROCU_DRIVER"
                                                : "; install the NVIDIA driver, or run without a "
                                                  "GPU through `ferrocu sim -- PROGRAM`"));
    }
    return {};
}

Result<> check_library() {
    const auto get_version =
        reinterpret_cast<PFN_cuDriverGetVersion_v2020>(dlsym(library, "cuDriverGetVersion"));
    if (get_version == nullptr) {
        return fail(ErrorKind::no_driver, loading,
                    "the library is not a CUDA driver; correct or unset FERROCU_DRIVER");
    }
    const CUresult code = get_version(&driver_version);
    if (code == CUDA_ERROR_STUB_LIBRARY) {
        return fail(ErrorKind::stub_driver, loading,
                    "found the toolkit's link-time stub, not a driver; take its `stubs` folder off "
                    "LD_LIBRARY_PATH, and install the NVIDIA driver if there is none",
                    code);
    }
    if (code != CUDA_SUCCESS) {
        return fail(start_error(code));
    }
    get_proc_address =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
    if (driver_version < oldest_driver || get_proc_address == nullptr) {
        return fail(ErrorKind::driver_mismatch, loading,
                    concat("the driver supports CUDA ", format_version(driver_version),
                           "; install one for CUDA 12.0 or later (release 525 and up)"));
    }
    return {};
}

Result<> initialise(const driver::Api& api) {
    const CUresult code = resolve_failure != CUDA_SUCCESS ? resolve_failure : api.init.raw(0);
    return code == CUDA_SUCCESS ? Result<>() : fail(start_error(code));
}

Result<> load_once() {
    const std::scoped_lock lock(load_mutex);
    if (loaded_api.load() != nullptr) {
        return {};
    }
    FERROCU_TRY(open_library());
    FERROCU_TRY(check_library());
    resolve_failure = CUDA_SUCCESS;
    const driver::Api api;
    // Before the driver starts threads of its own.
    BiasedLock::enable();
    FERROCU_TRY(initialise(api));

    pthread_atfork(nullptr, nullptr, [] {
        was_forked = true;
        leaking = true;
    });
    // Handlers run last to first, so this one runs before the driver takes itself down.
    std::atexit([] { leaking = true; });
    static const driver::Api kept = api;
    loaded_api = &kept;
    return {};
}

} // namespace

std::atomic<bool> detail::was_forked = false;
std::atomic<const driver::Api*> detail::loaded_api = nullptr;

void* detail::resolve(const char* name, int version) noexcept {
    // Asking for a version above the driver's is an error, not a null answer.
    if (get_proc_address == nullptr || version > driver_version) {
        return nullptr;
    }
    void* function = nullptr;
    auto status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    const CUresult code =
        get_proc_address(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &status);
    if (code != CUDA_SUCCESS && code != CUDA_ERROR_NOT_FOUND && loaded_api.load() == nullptr) {
        resolve_failure = code;
    }
    return code == CUDA_SUCCESS && status == CU_GET_PROC_ADDRESS_SUCCESS ? function : nullptr;
}

CudaError detail::call_error(CUresult code, const char* name, int version) {
    if (code == needs_newer_driver && version > driver_version) {
        return {code, name,
                concat("this needs one for CUDA ", format_version(version), " or later, and has ",
                       format_version(driver_version))};
    }
    if (Dl_info file{}; code == needs_newer_driver && resolve(name, version) == nullptr &&
                        dladdr(reinterpret_cast<void*>(get_proc_address), &file) != 0) {
        return {ErrorKind::unsupported, name,
                concat(quote(file.dli_fname), " is a driver for CUDA ",
                       format_version(driver_version), ", but does not implement this function"),
                CUDA_ERROR_NOT_SUPPORTED};
    }
    return {code, name};
}

bool detail::should_leak() noexcept {
    return leaking.load(std::memory_order_relaxed);
}

Result<gsl::not_null<const driver::Api*>> driver::load() {
    if (is_forked_child()) [[unlikely]] {
        return fail(ErrorKind::not_permitted, loading,
                    "CUDA cannot be used in a child that was forked after its first use; "
                    "call exec in the child, or fork earlier",
                    CUDA_ERROR_NOT_INITIALIZED);
    }
    if (loaded_api.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
        FERROCU_TRY(load_once());
    }
    return gsl::not_null<const Api*>(&api());
}

Result<int> driver::version() {
    FERROCU_TRY(load());
    return driver_version;
}

} // namespace ferrocu
