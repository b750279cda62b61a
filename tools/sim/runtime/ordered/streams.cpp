// Waits, events, callbacks, captures and allocation in a stream's order.
#include "../call.hpp"

#include <bit>
#include <memory>

using namespace ferrocu::runtime;

namespace {

void check_stream(cudaStream_t stream) {
    unsigned flags = 0;
    check(cuStreamGetFlags(named(stream), &flags));
}

} // namespace

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return call([&] { return cuStreamSynchronize(named(stream)); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return call([&] { return cuStreamQuery(named(stream)); });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
    return call([&] { return cuStreamGetFlags(named(stream), flags); });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
    return call([&] { return cuStreamGetPriority(named(stream), priority); });
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
    return call([&] { return cuStreamGetId(named(stream), id); });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
    return call([&] { return cuStreamGetDevice(named(stream), device); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return call([&] { return cuStreamWaitEvent(named(stream), event, flags); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return call([&] { return cuEventRecordWithFlags(event, named(stream), flags); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
    return call([&] { return cuLaunchHostFunc(named(stream), function, data); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data,
                                  unsigned flags) {
    struct Callback {
        cudaStream_t stream;
        cudaStreamCallback_t function;
        void* data;
    };
    return call([&] {
        require(function != nullptr);
        auto callback = std::make_unique<Callback>(Callback{stream, function, data});
        const auto run = [](CUstream /*stream*/, CUresult code, void* given) {
            const std::unique_ptr<Callback> own(static_cast<Callback*>(given));
            own->function(own->stream, static_cast<cudaError_t>(code), own->data);
        };
        check(cuStreamAddCallback(named(stream), run, callback.get(), flags));
        [[maybe_unused]] const Callback* given_away = callback.release();
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return call([&] {
        return cuStreamBeginCapture(named(stream), static_cast<CUstreamCaptureMode>(mode));
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    return call([&] { return cuStreamEndCapture(named(stream), graph); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    return call([&] {
        return cuStreamIsCapturing(named(stream), reinterpret_cast<CUstreamCaptureStatus*>(status));
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return call([&] { return cuGraphLaunch(executable, named(stream)); });
}

// These three only tune what a GPU does.

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
    return call([&] {
        require(executable != nullptr);
        check_stream(stream);
    });
}

cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID name,
                                   const cudaStreamAttrValue* value) {
    return call([&] {
        check_stream(stream);
        require(value != nullptr && (name == cudaStreamAttributeAccessPolicyWindow ||
                                     name == cudaStreamAttributeSynchronizationPolicy));
    });
}

cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void* pointer, size_t /*bytes*/,
                                     unsigned flags) {
    return call([&] {
        check_stream(stream);
        unsigned is_managed = 0;
        check(cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                    address_of(pointer)));
        require(is_managed != 0 && std::has_single_bit(flags) && flags <= cudaMemAttachSingle);
    });
}

cudaError_t cudaMallocAsync(void** pointer, size_t size, cudaStream_t stream) {
    return call([&] { return cuMemAllocAsync(as_address(pointer), size, named(stream)); });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t size, cudaMemPool_t pool,
                                    cudaStream_t stream) {
    return call(
        [&] { return cuMemAllocFromPoolAsync(as_address(pointer), size, pool, named(stream)); });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
    return call([&] {
        return pointer == nullptr ? CUDA_SUCCESS
                                  : cuMemFreeAsync(address_of(pointer), named(stream));
    });
}
