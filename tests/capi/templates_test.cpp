// cuda_utils.h: what C++ callers get besides.
extern "C" {
#include <cuda_utils.h>
}

#include "harness.hpp"
#include "support.h"

#include <atomic>
#include <functional>
#include <thread>

TEST_CASE("the typed templates count in elements of their type") {
    const std::vector<double> values{1, 2, 3, 4};
    std::vector<double> result(4);
    double* device = nullptr;
    double* pinned = nullptr;
    double* managed = nullptr;
    int device_room = 0;
    int pinned_room = 0;
    int managed_room = 0;
    REQUIRE(allocate(&device, 1) + allocate_host(&pinned, 1) + allocate_unified(&managed, 1) == 0);
    REQUIRE(reallocate(&device, &device_room, 4) == 0);
    REQUIRE(reallocate_host(&pinned, &pinned_room, 4, 1.5F) == 0);
    REQUIRE(reallocate_unified(&managed, &managed_room, 4) == 0);
    CHECK(std::vector{device_room, pinned_room, managed_room} == std::vector{4, 6, 4});

    CHECK(copy_HtoD_sync(values.data(), device, 4) == 0);
    CHECK(resize(&device, &device_room, 4, 8) == 0);
    CHECK(copy_DtoD(device, device + 4, 4) == 0);
    CHECK(clear_gpu_array(device + 4, 1) == 0);
    CHECK(copy_DtoH(device + 4, pinned, 4) == 0);
    CHECK(resize_host(&pinned, &pinned_room, 4, 100) == 0);
    CHECK(std::vector(pinned, pinned + 4) == std::vector<double>{0, 2, 3, 4});

    CHECK(copy_HtoD(pinned, device, 4) == 0);
    CHECK(copy_DtoD_sync(device, managed, 4) == 0);
    CHECK(resize_unified(&managed, &managed_room, 4, 100) == 0);
    CHECK(set_gpu_array(managed, 1, 0x40) == 0);
    CHECK(set_gpu_array_sync(managed + 1, 1, 0x40) == 0);
    CHECK(clear_gpu_array_sync(managed + 2, 1) == 0);
    CHECK(copy_DtoH_sync(managed, result.data(), 4) == 0);
    CHECK(result == std::vector<double>{0x1.0404040404040p5, 0x1.0404040404040p5, 0, 4});

    CHECK(copy3D_HtoD(values.data(), device, 1, 0, 0, 2, 2, 0, 0, 0, 1, 2, 1, 1, 2) == 0);
    CHECK(copy3D_DtoH(device, result.data(), 0, 0, 0, 2, 1, 0, 0, 0, 2, 1, 2, 2, 1) == 0);
    CHECK(result == std::vector<double>{2, 4, 3, 4});

    CHECK(deallocate(&device) + deallocate_host(&pinned) + deallocate_unified(&managed) == 0);
    CHECK((device == nullptr && pinned == nullptr && managed == nullptr));
    CHECK(cuCtxSetCurrent(nullptr) == CUDA_SUCCESS);
}

TEST_CASE("under a host compiler, a template blocks with no stream and queues with one") {
    int* device = nullptr;
    int* pinned = nullptr;
    REQUIRE(allocate(&device, 2) + allocate_host(&pinned, 2) == 0);
    pinned[0] = pinned[1] = 5;
    const std::vector<std::function<int()>> calls{
        [&] { return copy_HtoD(pinned, device, 2); },
        [&] { return set_gpu_array(device, 1, 0xff); },
        [&] { return copy_DtoD(device, device + 1, 1); },
        [&] { return clear_gpu_array(device, 1); },
        [&] { return copy_DtoH(device, pinned, 2); },
    };
    for (const auto& call : calls) {
        unsigned* gate = close_gate(primary(), nullptr);
        CHECK(copy_DtoD_async(device, device + 1, 1, nullptr) == 0);
        CHECK(copy_DtoD(device, device + 1, 1, nullptr) == 0);
        std::atomic<bool> has_opened = false;
        const std::jthread opener([&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
            has_opened = true;
            open_gate(gate);
        });
        CHECK(call() == 0);
        CHECK(has_opened);
    }
    CHECK((pinned[0] == 0 && pinned[1] == 0));
    CHECK(deallocate(&device) + deallocate_host(&pinned) == 0);
    CHECK(cuCtxSetCurrent(nullptr) == CUDA_SUCCESS);
}

TEST_CASE("start_gpu takes its list as a vector") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,t4,a100");
    std::vector<int> devices{2, 1};
    CHECK(start_gpu(2, 1, devices) == 0);
    CHECK(get_gpu_ind() == 1);
    CHECK(start_gpu(3, 1, devices) == 0);
    CHECK(get_gpu_ind() == 2);
}
