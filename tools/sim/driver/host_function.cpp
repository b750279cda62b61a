// Host functions and stream callbacks.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

using namespace ferrocu::sim;

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* data,
                             unsigned flags) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        require(callback != nullptr && flags == 0);
        refuse_if_capturing(*stream);
        Operation operation;
        operation.effect = HostEffect::signal;
        operation.host_work = [=](CUresult status) { callback(handle, status, data); };
        submit(stream, std::move(operation));
    });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        require(function != nullptr);
        Operation operation;
        operation.effect = HostEffect::signal;
        operation.host_work = [=](CUresult status) {
            if (status == CUDA_SUCCESS) {
                function(data);
            }
        };
        submit(stream, std::move(operation));
    });
}
