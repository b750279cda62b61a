/* The driver that LOSSY_DRIVER_OF names, but for losing the last byte of each device copy. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static PFN_cuMemcpyDtoDAsync_v3020 real_copy;

static void find(const char* name, void* function) {
    void* found = dlsym(dlopen(getenv("LOSSY_DRIVER_OF"), RTLD_NOW), name);
    memcpy(function, (const void*)&found, sizeof found);
}

static CUresult lossy_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return real_copy(to, from, bytes - 1, stream);
}

CUresult cuDriverGetVersion(int* version) {
    PFN_cuDriverGetVersion_v2020 real = NULL;
    find("cuDriverGetVersion", (void*)&real);
    return real(version);
}

CUresult cuGetProcAddress_v2(const char* symbol, void** pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* symbolStatus) {
    PFN_cuGetProcAddress_v12000 real = NULL;
    find("cuGetProcAddress_v2", (void*)&real);
    const CUresult code = real(symbol, pfn, cudaVersion, flags, symbolStatus);
    if (strcmp(symbol, "cuMemcpyDtoDAsync") == 0) {
        const PFN_cuMemcpyDtoDAsync_v3020 lossy = lossy_copy;
        memcpy((void*)&real_copy, (const void*)pfn, sizeof real_copy);
        memcpy((void*)pfn, (const void*)&lossy, sizeof lossy);
    }
    return code;
}
