// cuda_utils.h: choosing the GPU, asking about it, and profiler ranges.
#define FERROCU_INT_STATUS
#include <cuda_utils.h>
#include <ferrocu/try.hpp>

import ferrocu.share.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::legacy;
using detail::concat;

namespace {

std::atomic<int> started_gpu = -1;

/// The answer, or `otherwise` once the failure has been reported.
template <class T, class Ask>
T answer(const char* function, T otherwise, const Ask& ask) {
    legacy(function, [&] { return ask().map([&](const T& value) { otherwise = value; }); });
    return otherwise;
}

/// The GPU that the questions are about.
Result<Device> gpu_in_question() {
    const int ordinal = started_gpu;
    return ordinal >= 0 ? Device::at(ordinal) : current_device();
}

Result<int> attribute(CUdevice_attribute which) {
    return FERROCU_TRY(gpu_in_question()).attribute(which);
}

Result<int> architecture() {
    const ComputeCapability is = FERROCU_TRY(gpu_in_question()).properties().compute_capability;
    return is.major * 100 + is.minor * 10;
}

Result<PriorityRange> priorities() {
    if (const int ordinal = started_gpu; ordinal >= 0) {
        return FERROCU_TRY(detail::kept_primary(FERROCU_TRY(Device::at(ordinal)))).priority_range();
    }
    return FERROCU_TRY(Context::borrow(FERROCU_TRY(detail::implied_context())->handle))
        .priority_range();
}

} // namespace

int start_gpu(int numnode, int mynode, const int* devices, int ndevices) {
    return legacy(__func__, [&]() -> Result<> {
        if (mynode < 0 || numnode < 1 || ndevices < 0) {
            return fail(ErrorKind::invalid_argument,
                        concat("choose a GPU for rank ", mynode, " of ", numnode),
                        ndevices < 0 ? "ndevices is negative" : "there is no such rank");
        }
        if (ndevices != 0) {
            FERROCU_TRY(capi::require(devices, "devices"));
        }
        const auto device = FERROCU_TRY(ndevices == numnode ? Device::at(devices[mynode % numnode])
                                                            : Device::for_rank(mynode));
        FERROCU_TRY(set_current_device(device));
        started_gpu = device.ordinal();
        return {};
    });
}

int stop_gpu() {
    return legacy(__func__, []() -> Result<> {
        const int ordinal = started_gpu;
        if (ordinal < 0) {
            return {};
        }
        // After a reset there is nothing to wait for.
        if (const auto device = FERROCU_TRY(Device::at(ordinal));
            FERROCU_TRY(detail::is_primary_open(device))) {
            FERROCU_TRY(FERROCU_TRY(detail::kept_primary(device)).synchronize());
        }
        started_gpu = -1;
        return {};
    });
}

int get_gpu_ind() {
    return started_gpu;
}

int3 get_max_nblock() {
    return answer(__func__, int3{-1, -1, -1}, []() -> Result<int3> {
        const auto gpu = FERROCU_TRY(gpu_in_question());
        const int x = FERROCU_TRY(gpu.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X));
        const int y = FERROCU_TRY(gpu.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y));
        const int z = FERROCU_TRY(gpu.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z));
        return int3{x, y, z};
    });
}

int get_max_nthread() {
    return answer(__func__, -1,
                  [] { return attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK); });
}

int get_max_shmem_size() {
    return answer(__func__, -1,
                  [] { return attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK); });
}

int get_major() {
    return answer(__func__, -1,
                  [] { return attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR); });
}

bool has_stream_priorities() {
    return answer(__func__, 0,
                  [] { return attribute(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED); }) != 0;
}

int low_stream_priority() {
    return answer(__func__, PriorityRange{-1, -1}, priorities).least_urgent;
}

int high_stream_priority() {
    return answer(__func__, PriorityRange{-1, -1}, priorities).most_urgent;
}

int get_cuda_arch() {
    return answer(__func__, -1, architecture);
}

int read_CUDA_ARCH() {
    return answer(__func__, -1, architecture);
}

int gpu_range_start(const char* name) {
    static constexpr std::array colors{Color{255, 0, 0}, Color{0, 255, 0}, Color{0, 0, 255},
                                       Color{255, 0, 255}};
    static std::atomic<unsigned> started = 0;
    return legacy(__func__, [&] {
        return capi::require(name, "name").map([&] {
            detail::push_range(name, colors[started++ % colors.size()]);
        });
    });
}

int gpu_range_stop() {
    detail::pop_range();
    return 0;
}
