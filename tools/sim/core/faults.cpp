#include "faults.hpp"

#include "scheduler.hpp"

#include <algorithm>

namespace ferrocu::sim {
namespace {

bool is_sticky(int code) {
    constexpr int codes[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    return std::ranges::count(codes, code) != 0;
}

CUresult default_error(std::string_view function) {
    const bool allocates = function.starts_with("cuMemAlloc") || function == "cuMemHostAlloc" ||
                           function == "cuMemHostRegister" || function == "cuMemAddressReserve" ||
                           function.find("Create") != function.npos ||
                           function == "cuDevicePrimaryCtxRetain";
    return allocates ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

/// Every rule sees the call, so that each keeps its own count whichever one fires.
CUresult injected_error(std::string_view function, bool matches_star) {
    CUresult error = CUDA_SUCCESS;
    for (Fault& fault : state().faults) {
        if (fault.function == function || (matches_star && fault.function == "*")) {
            ++fault.seen;
            const bool due = fault.onwards ? fault.seen >= fault.nth : fault.seen == fault.nth;
            if (due && error == CUDA_SUCCESS) {
                error = fault.error != 0 ? CUresult(fault.error) : default_error(function);
            }
        }
    }
    return error;
}

} // namespace

void inject_fault(std::string_view function, bool matches_star) {
    if (const CUresult error = injected_error(function, matches_star); error != CUDA_SUCCESS) {
        ++state().faults_fired;
        if (is_sticky(error)) {
            raise_sticky(error);
            run_cancelled_work();
        }
        throw Failure{error};
    }
}

} // namespace ferrocu::sim
