// A kernel's attributes and occupancy.
#include "registry.hpp"

using namespace ferrocu::runtime;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
    return call([&] {
        cudaFuncAttributes& all = required(attributes) = {};
        CUfunction function = function_of(kernel);
        const auto read = [&]<class T>(T& field, CUfunction_attribute attribute) {
            int value = 0;
            check(cuFuncGetAttribute(&value, attribute, function));
            field = static_cast<T>(value);
        };
        read(all.sharedSizeBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
        read(all.constSizeBytes, CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES);
        read(all.localSizeBytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
        read(all.maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
        read(all.numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS);
        read(all.ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION);
        read(all.binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION);
        read(all.maxDynamicSharedSizeBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
        read(all.preferredShmemCarveout, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
    return call([&] {
        return cuFuncSetAttribute(function_of(kernel), static_cast<CUfunction_attribute>(attribute),
                                  value);
    });
}

cudaError_t cudaFuncSetCacheConfig(const void* kernel, cudaFuncCache preference) {
    return call([&] {
        function_of(kernel);
        require(preference <= cudaFuncCachePreferEqual);
    });
}

extern "C" cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* kernel) {
    return call([&] { required(function) = function_of(kernel); });
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* function) {
    return query([&] {
        CUkernel found = kernel_of(function);
        require(found != nullptr, cudaErrorInvalidDeviceFunction);
        required(kernel) = found;
    });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int threads, size_t shared_bytes) {
    return call([&] {
        return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function_of(kernel), threads,
                                                           shared_bytes);
    });
}

// The one flag concerns a cache that is not simulated.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}
