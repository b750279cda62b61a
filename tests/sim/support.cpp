#include "support.hpp"

Gpu::Gpu(CUdevice ordinal) {
    OK(cuInit(0));
    OK(cuCtxCreate_v4(&context, nullptr, 0, ordinal));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    OK(cuMemAlloc(&device, bytes));
    OK(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), bytes, CU_MEMHOSTALLOC_DEVICEMAP));
}

Gpu::~Gpu() {
    cuCtxDestroy(context);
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
