// Start-up and the look-ups that need no device.
#include "call.hpp"

#include "core/background.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstring>

using namespace ferrocu::sim;

namespace {

struct ResultText {
    const char* name;
    int code;
    const char* description;
};

constexpr ResultText results[] = {
#define RESULT(name, number, text) {name, number, text},
#include "core/results.def"
#undef RESULT
};

CUresult look_up_result(CUresult code, const char** text, const char* ResultText::* field) {
    required(text) = nullptr;
    for (const ResultText& result : results) {
        if (result.code == static_cast<int>(code)) {
            *text = result.*field;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUdriverProcAddressQueryResult resolve(const char* name, void** function, int version,
                                       cuuint64_t flags) {
    static const struct {
        const char* name;
        int since;
        void* address;
        bool is_per_thread;
    } revisions[] = {
#define FUNCTION(name, since, symbol) {name, since, reinterpret_cast<void*>(&(symbol)), false},
#define PER_THREAD(name, since, symbol) {name, since, reinterpret_cast<void*>(&(symbol)), true},
#include "core/functions.def"
#undef PER_THREAD
#undef FUNCTION
    };
    require(name != nullptr && function != nullptr && version <= state().settings.driver);
    require(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    const bool is_per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *function = nullptr;
    bool known = false;
    for (const auto& revision : revisions) {
        if (std::strcmp(revision.name, name) == 0 && revision.is_per_thread == is_per_thread &&
            revision.since <= state().settings.driver) {
            known = true;
            if (revision.since <= version) {
                *function = revision.address;
            }
        }
    }
    if (*function != nullptr) {
        return CU_GET_PROC_ADDRESS_SUCCESS;
    }
    // The ordinary form would put the work on the wrong stream.
    require(known || !is_per_thread, CUDA_ERROR_NOT_SUPPORTED);
    return known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                 : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

} // namespace

CUresult cuInit(unsigned flags) {
    return call(__func__, Needs::no_init, [&] {
        if (const auto& problem = state().settings.problem) {
            static bool printed = false;
            if (!std::exchange(printed, true)) {
                print_diagnostic(*problem);
            }
            throw Failure{CUDA_ERROR_INVALID_VALUE};
        }
        require(flags == 0);
        require(!state().settings.repeats_a_gpu, CUDA_ERROR_INVALID_DEVICE);
        require(!state().devices.empty(), CUDA_ERROR_NO_DEVICE);
        stop_background_at_exit();
        state().initialised = true;
    });
}

CUresult cuDriverGetVersion(int* version) {
    return call(__func__, Needs::nothing, [&] { required(version) = state().settings.driver; });
}

CUresult cuGetErrorName(CUresult code, const char** name) {
    return call(__func__, Needs::nothing,
                [&] { return look_up_result(code, name, &ResultText::name); });
}

CUresult cuGetErrorString(CUresult code, const char** text) {
    return call(__func__, Needs::nothing,
                [&] { return look_up_result(code, text, &ResultText::description); });
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
    return call(__func__, Needs::nothing, [&] {
        require(resolve(name, function, version, flags) == CU_GET_PROC_ADDRESS_SUCCESS,
                CUDA_ERROR_NOT_FOUND);
    });
}

CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
    return call(__func__, Needs::nothing,
                [&] { store_if_wanted(status, resolve(name, function, version, flags)); });
}

// NVRTC and nvJitLink ask for a private table to reach their cache, and do without. NVIDIA's
// runtime cannot.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
    static std::atomic<bool> has_explained = false;
    Dl_info caller{};
    const std::string file =
        dladdr(__builtin_return_address(0), &caller) != 0 ? caller.dli_fname : "the program";
    if (file.find("libnvrtc") == file.npos && file.find("libnvJitLink") == file.npos &&
        !has_explained.exchange(true)) {
        print_diagnostic(
            file.find("libcudart") != file.npos
                ? file + " is NVIDIA's runtime, which cannot run on the simulator; start the "
                         "program with `ferrocu sim`, "
                         "and link it with a RUNPATH and no RPATH (-Wl,--enable-new-dtags)"
                : file + " has NVIDIA's static runtime, which cannot run on the simulator; build "
                         "it with nvcc's "
                         "`-cudart shared`, or with CMAKE_CUDA_RUNTIME_LIBRARY=Shared");
    }
    return CUDA_ERROR_NOT_SUPPORTED;
}
