// cudaGetDeviceProperties, from the driver's attributes.
#include "call.hpp"

#include <cstring>

using namespace ferrocu::runtime;

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    return query([&] {
        cudaDeviceProp& all = required(properties) = {};
        check(cuDeviceGetName(all.name, sizeof all.name, device));
        check(cuDeviceGetUuid(&all.uuid, device));
        check(cuDeviceTotalMem(&all.totalGlobalMem, device));
        // What the simulated driver does not know of stays 0.
        const auto read = [&]<class T>(T& field, cudaDeviceAttr attribute) {
            int value = 0;
            cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(attribute), device);
            field = static_cast<T>(value);
        };
        read(all.sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock);
        read(all.regsPerBlock, cudaDevAttrMaxRegistersPerBlock);
        read(all.warpSize, cudaDevAttrWarpSize);
        read(all.memPitch, cudaDevAttrMaxPitch);
        read(all.maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock);
        read(all.maxThreadsDim[0], cudaDevAttrMaxBlockDimX);
        read(all.maxThreadsDim[1], cudaDevAttrMaxBlockDimY);
        read(all.maxThreadsDim[2], cudaDevAttrMaxBlockDimZ);
        read(all.maxGridSize[0], cudaDevAttrMaxGridDimX);
        read(all.maxGridSize[1], cudaDevAttrMaxGridDimY);
        read(all.maxGridSize[2], cudaDevAttrMaxGridDimZ);
        read(all.totalConstMem, cudaDevAttrTotalConstantMemory);
        read(all.major, cudaDevAttrComputeCapabilityMajor);
        read(all.minor, cudaDevAttrComputeCapabilityMinor);
        read(all.textureAlignment, cudaDevAttrTextureAlignment);
        read(all.texturePitchAlignment, cudaDevAttrTexturePitchAlignment);
        read(all.multiProcessorCount, cudaDevAttrMultiProcessorCount);
        read(all.integrated, cudaDevAttrIntegrated);
        read(all.canMapHostMemory, cudaDevAttrCanMapHostMemory);
        read(all.concurrentKernels, cudaDevAttrConcurrentKernels);
        read(all.ECCEnabled, cudaDevAttrEccEnabled);
        read(all.pciBusID, cudaDevAttrPciBusId);
        read(all.pciDeviceID, cudaDevAttrPciDeviceId);
        read(all.pciDomainID, cudaDevAttrPciDomainId);
        read(all.asyncEngineCount, cudaDevAttrAsyncEngineCount);
        read(all.unifiedAddressing, cudaDevAttrUnifiedAddressing);
        read(all.memoryBusWidth, cudaDevAttrGlobalMemoryBusWidth);
        read(all.l2CacheSize, cudaDevAttrL2CacheSize);
        read(all.maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor);
        read(all.streamPrioritiesSupported, cudaDevAttrStreamPrioritiesSupported);
        read(all.sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
        read(all.regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor);
        read(all.managedMemory, cudaDevAttrManagedMemory);
        read(all.pageableMemoryAccess, cudaDevAttrPageableMemoryAccess);
        read(all.concurrentManagedAccess, cudaDevAttrConcurrentManagedAccess);
        read(all.cooperativeLaunch, cudaDevAttrCooperativeLaunch);
        read(all.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin);
        read(all.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor);
        read(all.reservedSharedMemPerBlock, cudaDevAttrReservedSharedMemoryPerBlock);
        read(all.hostRegisterSupported, cudaDevAttrHostRegisterSupported);
        read(all.memoryPoolsSupported, cudaDevAttrMemoryPoolsSupported);
    });
}
