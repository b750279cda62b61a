#include "support.hpp"

#include <memory>

namespace {

CUcontext new_context(CUdevice ordinal) {
    CUcontext context = nullptr;
    OK(cuInit(0));
    OK(cuCtxCreate_v2(&context, 0, ordinal));
    OK(cuCtxPopCurrent(nullptr));
    return context;
}

CUcontext shared_context() {
    static const std::shared_ptr<CUctx_st> context(new_context(0), cuCtxDestroy);
    return context.get();
}

} // namespace

Gpu::Gpu() : Gpu(shared_context(), false) {}

Gpu::Gpu(CUdevice ordinal) : Gpu(new_context(ordinal), true) {}

Gpu::Gpu(CUcontext made, bool is_own) : context(made), is_own_(is_own) {
    OK(cuCtxPushCurrent(context));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    OK(cuMemAlloc(&device, bytes));
    OK(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), bytes, CU_MEMHOSTALLOC_DEVICEMAP));
}

Gpu::~Gpu() {
    if (is_own_) {
        cuCtxDestroy(context);
    } else {
        CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
        cuStreamDestroy(stream);
        cuStreamDestroy(other);
        cuMemFree(device);
        cuMemFreeHost(pinned);
        cuCtxPopCurrent(nullptr);
    }
    if (const auto* sim = ferrocu_sim()) {
        sim->fail(nullptr);
        sim->clear_sticky();
    }
}

unsigned Gpu::read(CUdeviceptr address) const {
    unsigned word = 0;
    OK(cuMemcpyDtoHAsync(&word, address, sizeof word, stream));
    OK(cuStreamSynchronize(stream));
    return word;
}

CUevent make_event(unsigned flags) {
    CUevent event = nullptr;
    OK(cuEventCreate(&event, flags));
    return event;
}

CUmemLocation on_device(CUdevice ordinal) {
    CUmemLocation location{};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = ordinal;
    return location;
}
