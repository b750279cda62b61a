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

Result<> open_library() {
    const char* chosen = std::getenv("FERROCU_DRIVER");
    const bool is_chosen = chosen != nullptr && *chosen != '\0';
    // Never closed: the driver starts threads of its own.
    library = dlopen(is_chosen ? chosen : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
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
        return fail(code, loading);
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
    if (code == CUDA_ERROR_NO_DEVICE) {
        const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
        return fail(ErrorKind::no_device, loading,
                    visible != nullptr
                        ? concat("the driver found no GPU with CUDA_VISIBLE_DEVICES set to ",
                                 quote(visible), "; correct or unset it")
                        : "the driver found no GPU; check that nvidia-smi lists one, and that a "
                          "container was given access to it",
                    code);
    }
    if (code != CUDA_SUCCESS) {
        return fail(code, loading);
    }
    return {};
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
