// Devices and their primary contexts.
#include "registry.hpp"

#include <map>
#include <mutex>

using namespace ferrocu::runtime;

namespace {

struct Primaries {
    std::mutex mutex;
    std::map<int, CUcontext> retained;
};

/// Never destroyed, since a program's own destructors may call the runtime.
Primaries& primaries() {
    static auto* const all = new Primaries;
    return *all;
}

int current_device() {
    CUcontext context = nullptr;
    CUdevice device = 0;
    check(cuCtxGetCurrent(&context));
    if (context != nullptr) {
        check(cuCtxGetDevice(&device));
    }
    return device;
}

[[gnu::destructor]] void release_primaries() {
    unload_images();
    for (const auto& [device, context] : primaries().retained) {
        cuDevicePrimaryCtxRelease(device);
    }
}

} // namespace

namespace ferrocu::runtime {

void start_driver() {
    // Once, so that a fault of --fail counts the calls that a program makes.
    static const cudaError_t started = [] {
        int driver = 0;
        cuDriverGetVersion(&driver);
        return driver / 1000 < major_version ? cudaErrorInsufficientDriver
                                             : static_cast<cudaError_t>(cuInit(0));
    }();
    require(started == cudaSuccess, started);
}

CUcontext primary_context(int device) {
    const std::scoped_lock lock(primaries().mutex);
    auto& retained = primaries().retained;
    unsigned flags = 0;
    int is_active = 0;
    check(cuDevicePrimaryCtxGetState(device, &flags, &is_active));
    if (is_active == 0 || !retained.contains(device)) {
        CUcontext context = nullptr;
        check(cuDevicePrimaryCtxRetain(&context, device));
        // A reset leaves the earlier hold in place.
        if (!retained.insert_or_assign(device, context).second) {
            check(cuDevicePrimaryCtxRelease(device));
        }
    }
    return retained.at(device);
}

void enter_context() {
    CUcontext context = nullptr;
    check(cuCtxGetCurrent(&context));
    if (context == nullptr) {
        return check(cuCtxSetCurrent(primary_context(0)));
    }
    const std::unique_lock lock(primaries().mutex);
    for (const auto& [device, primary] : primaries().retained) {
        unsigned flags = 0;
        int is_active = 1;
        if (primary == context &&
            cuDevicePrimaryCtxGetState(device, &flags, &is_active) == CUDA_SUCCESS &&
            is_active == 0) {
            check(cuDevicePrimaryCtxRetain(&context, device));
            check(cuDevicePrimaryCtxRelease(device));
        }
    }
}

} // namespace ferrocu::runtime

cudaError_t cudaDriverGetVersion(int* version) {
    return cuDriverGetVersion(version) == CUDA_SUCCESS ? cudaSuccess
                                                       : record(cudaErrorInvalidValue);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
    const int other = major_version == 12 ? 12080 : 13000;
    return query([&] {
        required(version) = CUDART_VERSION / 1000 == major_version ? CUDART_VERSION : other;
    });
}

cudaError_t cudaGetDeviceCount(int* count) {
    if (count != nullptr) {
        *count = 0;
    }
    return query([&] { return cuDeviceGetCount(count); });
}

cudaError_t cudaGetDevice(int* device) {
    return query([&] { required(device) = current_device(); });
}

cudaError_t cudaSetDevice(int device) {
    return query([&] { return cuCtxSetCurrent(primary_context(device)); });
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
    return query([&] {
        return cuDevicePrimaryCtxSetFlags(current_device(), flags & ~unsigned{cudaDeviceMapHost});
    });
}

cudaError_t cudaGetDeviceFlags(unsigned* flags) {
    return call([&] { return cuCtxGetFlags(flags); });
}

cudaError_t cudaDeviceReset() {
    return query([] { return cuDevicePrimaryCtxReset(current_device()); });
}

cudaError_t cudaDeviceSynchronize() {
    return call([] { return cuCtxSynchronize(); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    return query([&] {
        return cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attribute), device);
    });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
    return query([&] { return cuDeviceGetPCIBusId(text, length, device); });
}

cudaError_t cudaDeviceGetByPCIBusId(int* device, const char* text) {
    return query([&] { return cuDeviceGetByPCIBusId(device, text); });
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
    return call([&] { return cuCtxGetLimit(value, static_cast<CUlimit>(limit)); });
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
    return call([&] { return cuCtxSetLimit(static_cast<CUlimit>(limit), value); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    return call([&] { return cuCtxGetStreamPriorityRange(least, greatest); });
}

// The simulator has no caches and no profiler, so these only start the runtime.

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache preference) {
    return call([&] { require(preference <= cudaFuncCachePreferEqual); });
}

cudaError_t cudaCtxResetPersistingL2Cache() {
    return call([] {});
}

extern "C" cudaError_t cudaProfilerStart() {
    return call([] {});
}

extern "C" cudaError_t cudaProfilerStop() {
    return call([] {});
}
