// cuda_utils.h with FERROCU_INT_STATUS, in a program whose other files do without it.
#define FERROCU_INT_STATUS
#include <cuda_utils.h>

#include "harness.hpp"

#include <ferrocu.h>

TEST_CASE("with FERROCU_INT_STATUS a failure is a plain int, which may be dropped") {
    IN_NEW_PROCESS()
    float* array = nullptr;
    int (*const plain)(void**, int, size_t) = allocate_T;
    int (*const typed)(float**, int) = allocate<float>;
    int (*const with_vector)(int, int, const std::vector<int>&) = start_gpu;
    plain(nullptr, 1, 1);
    with_vector(1, 0, {-5});
    typed(&array, -1);
    CHECK(ferrocu_last_status() == FERROCU_INVALID_ARGUMENT);
}
