// Other GPUs, and other processes.
#include "call.hpp"

#include <bit>

using namespace ferrocu::runtime;

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
    return query([&] { return cuDeviceCanAccessPeer(can, device, peer); });
}

/// A simulated link has native atomics, and all have one rank.
cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr attribute, int from, int to) {
    return query([&] {
        require(from != to, cudaErrorInvalidDevice);
        check(cuDeviceCanAccessPeer(value, from, to));
        *value = attribute == cudaDevP2PAttrAccessSupported ||
                         attribute == cudaDevP2PAttrNativeAtomicSupported
                     ? *value
                     : 0;
    });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    return call([&] { return cuCtxEnablePeerAccess(primary_context(peer), flags); });
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
    return call([&] { return cuCtxDisablePeerAccess(primary_context(peer)); });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
    return call([&] {
        return cuMemcpyPeerAsync(address_of(to), primary_context(to_device), address_of(from),
                                 primary_context(from_device), bytes, named(stream));
    });
}

cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           size_t bytes) {
    return call([&] {
        return cuMemcpyPeer(address_of(to), primary_context(to_device), address_of(from),
                            primary_context(from_device), bytes);
    });
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
    return call([&] {
        return cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle*>(handle), address_of(pointer));
    });
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
    return call([&] {
        return cuIpcOpenMemHandle(as_address(pointer), std::bit_cast<CUipcMemHandle>(handle),
                                  flags);
    });
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) {
    return call([&] { return cuIpcCloseMemHandle(address_of(pointer)); });
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
    return call(
        [&] { return cuIpcGetEventHandle(reinterpret_cast<CUipcEventHandle*>(handle), event); });
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
    return call(
        [&] { return cuIpcOpenEventHandle(event, std::bit_cast<CUipcEventHandle>(handle)); });
}
