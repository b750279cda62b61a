// cuda_utils.h: objects that were compiled against the original. relinked.cpp is such a one.
#include "harness.hpp"

namespace {

const std::string no_driver = "FERROCU_DRIVER=/no/such/libcuda.so.1";

std::vector<std::string> programs() {
    return {test::built("tests/capi/relinked_shared"), test::built("tests/capi/relinked_static")};
}

} // namespace

TEST_CASE("an object with the original's C++ names works with the shared and the static library") {
    for (const std::string& program : programs()) {
        const test::Scratch folder;
        const auto outcome = test::run({program}, {"SAVED_POINTS=" + folder.path("points")});
        INFO(program);
        CHECK(outcome.status == 0);
        CHECK(outcome.output == "went on\n");
        CHECK(folder.read("points") == "1 2.5 -3\n");
    }
}

TEST_CASE("a failure under a C++ name is reported and ends the program, unless a handler is set") {
    for (const std::string& program : programs()) {
        for (const std::string name :
             {"allocate_T", "deallocate_host_T", "reallocate_unified_T", "resize_host_T",
              "copy_HtoD_T", "copy_DtoH_async_T", "clear_gpu_array_T", "set_gpu_array_async_T",
              "copy3D_DtoH_T", "save_float3", "start_gpu", "get_max_nblock",
              "has_stream_priorities", "high_stream_priority", "read_CUDA_ARCH"}) {
            const auto ended = test::run({program, name}, {no_driver});
            INFO(program, ": ", ended.output);
            CHECK(ended.status == 1);
            CHECK((ended.says("/no/such") || ended.says("it is NULL")));
            CHECK(ended.says(name + ": the failure was not checked"));
            CHECK_FALSE(ended.says("went on"));
        }
        const auto handled = test::run({program, "allocate_T", "handler"}, {no_driver});
        CHECK(handled.status == 0);
        CHECK((handled.says("/no/such") && handled.says("went on")));
    }
}
