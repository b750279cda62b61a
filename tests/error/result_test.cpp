#include "harness.hpp"

#include <memory>

#include <ferrocu/error.hpp>

namespace cu = ferrocu;
using Kind = cu::ErrorKind;

namespace {

cu::Result<int> half(int value) {
    if (value % 2 != 0) {
        return cu::fail(Kind::invalid_argument, "halve " + std::to_string(value), "it is odd");
    }
    return value / 2;
}

cu::Result<std::string> quarter(int value, int& steps) {
    const int result = FERROCU_TRY(half(FERROCU_TRY(half((++steps, value)))));
    ++steps;
    return std::to_string(result);
}

} // namespace

TEST_CASE("an error gives its kind, code, operation and cause") {
    const cu::CudaError error(CUDA_ERROR_OUT_OF_MEMORY, "allocate 96 GiB on GPU 0",
                              "78.6 GiB free");
    CHECK(error.message() == "allocate 96 GiB on GPU 0: out of memory (78.6 GiB free)");
    CHECK(std::string(error.operation()) == "allocate 96 GiB on GPU 0");
    CHECK(std::string(error.cause()) == "out of memory (78.6 GiB free)");
    CHECK(error.kind() == Kind::out_of_memory);
    CHECK(error.code() == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(half(1).error().code() == CUDA_SUCCESS);
}

TEST_CASE("driver codes are named without a driver, and unknown ones by number") {
    CHECK(cu::CudaError(CUDA_ERROR_INVALID_VALUE, "copy").message() ==
          "copy: an argument is out of range (CUDA_ERROR_INVALID_VALUE)");
    const cu::CudaError unknown(static_cast<CUresult>(998), "copy");
    CHECK(unknown.message() == "copy: CUDA error 998");
    CHECK(unknown.kind() == Kind::other);
}

TEST_CASE("exactly the codes that ruin a context are sticky") {
    std::vector<int> sticky;
    for (int code = 1; code < 1000; ++code) {
        if (cu::CudaError(static_cast<CUresult>(code), "run").is_sticky()) {
            sticky.push_back(code);
        }
    }
    CHECK(sticky ==
          std::vector{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911});
}

TEST_CASE("an error keeps its cause as part of a larger operation") {
    const auto error = cu::CudaError(CUDA_ERROR_ILLEGAL_ADDRESS, "a: b", "c: d").during("copy");
    CHECK(error.message() == "copy: the GPU touched an invalid address (c: d)");
    CHECK(error.code() == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(error.is_sticky());

    const cu::CudaError setting(Kind::invalid_setting, "read NAME", "it is odd");
    CHECK(setting.during("copy").message() == "read NAME: it is odd");
}

TEST_CASE("an error that was moved from can still be read") {
    cu::CudaError error(CUDA_ERROR_OUT_OF_MEMORY, "an operation with a long name");
    const cu::CudaError taken = std::move(error);
    // NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
    CHECK((error.operation().empty() && error.cause().empty()));
    CHECK(error.during("copy").kind() == taken.kind());
    CHECK(error != taken);
    // NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
}

TEST_CASE("FERROCU_TRY nests, evaluates once and returns at the first error") {
    int steps = 0;
    CHECK(quarter(12, steps).value() == "3");
    CHECK(steps == 2);
    CHECK(quarter(6, steps).error().message() == "halve 3: it is odd");
    CHECK(quarter(5, steps).error().message() == "halve 5: it is odd");
    CHECK(steps == 4);
}

TEST_CASE("FERROCU_TRY takes void, move-only and named results") {
    const cu::Result<std::string> named = "kept";
    const auto use = [&](const cu::Result<>& first) -> cu::Result<std::string> {
        FERROCU_TRY(first);
        const auto number = FERROCU_TRY(cu::Result<std::unique_ptr<int>>(std::make_unique<int>(7)));
        return FERROCU_TRY(named) + std::to_string(*number);
    };
    CHECK(use({}).value() == "kept7");
    CHECK(use(cu::fail(Kind::io, "read", "no")).error().kind() == Kind::io);
    CHECK(named.value() == "kept");
}

TEST_CASE("results compare with values and with each other") {
    const cu::Result<int> two = 2;
    const cu::Result<int> odd = cu::fail(Kind::io, "halve", "it is odd");
    CHECK((two == 2));
    CHECK((two == cu::Result<int>(2)));
    CHECK((two != odd));
    CHECK((odd == cu::Result<int>(cu::fail(Kind::io, "halve", "it is odd"))));
    CHECK((odd != cu::Result<int>(cu::fail(Kind::other, "halve", "it is odd"))));
    const cu::Result<> done;
    const cu::Result<> failed = cu::fail(odd.error());
    CHECK((done == cu::Result<>()));
    CHECK((done != failed));
    CHECK((failed == cu::Result<>(cu::fail(odd.error()))));
    CHECK((failed != cu::Result<>(cu::fail(Kind::other, "halve", "it is odd"))));
}
