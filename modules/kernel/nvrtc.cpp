#include <ferrocu/try.hpp>

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

import ferrocu.driver;
import ferrocu.kernel.nvrtc;

namespace ferrocu::detail {
namespace {

/// Where a toolkit of this major release may be, best first.
std::vector<std::string> toolkit_folders(int major) {
    std::vector<std::string> folders{path_setting("CUDA_PATH"), path_setting("CUDA_HOME"),
                                     "/usr/local/cuda", concat("/usr/local/cuda-", major),
                                     "/opt/cuda"};
    std::erase(folders, "");
    return folders;
}

/// Where NVRTC may be, best first. The driver cannot run the output of a later major release.
std::vector<std::string> nvrtc_paths() {
    if (const std::string named = path_setting("FERROCU_NVRTC"); !named.empty()) {
        return {named};
    }
    std::vector<std::string> paths;
    for (int major = driver::version().value_or(CUDA_VERSION) / 1000; major >= 12; --major) {
        const std::string name = concat("libnvrtc.so.", major);
        paths.push_back(name);
        for (const std::string& toolkit : toolkit_folders(major)) {
            paths.push_back(concat(toolkit, "/lib64/", name));
            paths.push_back(concat(toolkit, "/lib/", name));
        }
    }
    return paths;
}

/// Asks for a cubin, which an older driver of the same major release can load, or for PTX if the
/// GPU is newer than NVRTC. Empty if NVRTC has dropped the GPU.
Result<std::string> target_flag(const Nvrtc& nvrtc, const ComputeCapability& gpu) {
    int count = 0;
    FERROCU_TRY(nvrtc.check(nvrtc.count_architectures(&count)));
    std::vector<int> known(static_cast<std::size_t>(count));
    FERROCU_TRY(nvrtc.check(nvrtc.list_architectures(known.data())));
    const int wanted = 10 * gpu.major + gpu.minor;
    int best = 0;
    for (const int each : known) {
        best = each <= wanted ? std::max(best, each) : best;
    }
    if (best != wanted) {
        return best == 0 ? "" : concat("-arch=compute_", best);
    }
    // The suffix allows the instructions that only this architecture has, such as wgmma.
    return concat("-arch=sm_", best, best >= 90 ? "a" : "");
}

/// Finds the rest of NVRTC's toolkit, for which it does not look itself.
Result<> find_toolkit(Nvrtc& nvrtc) {
    int minor = 0;
    FERROCU_TRY(nvrtc.check(nvrtc.version(&nvrtc.major, &minor)));
    const int major = nvrtc.major;
    const std::string& file = nvrtc.file = file_of(reinterpret_cast<void*>(nvrtc.version));
    const std::string folder = file.substr(0, file.rfind('/') + 1);

    // NVRTC opens this by name alone, which finds a library that is loaded already. If it is not
    // here, it may yet be on the loader's path.
    const bool is_alternative = file.find(".alt.", folder.size()) != std::string::npos;
    dlopen(
        concat(folder, "libnvrtc-builtins", is_alternative ? ".alt" : "", ".so.", major, ".", minor)
            .c_str(),
        RTLD_NOW | RTLD_LOCAL);

    // The second is where the Python packages of CUDA 12 have them.
    auto& toolkits = nvrtc.toolkits = {folder + "..", folder + "../../cuda_runtime"};
    for (const std::string& toolkit : toolkit_folders(major)) {
        toolkits.push_back(toolkit);
    }
    toolkits.emplace_back("/usr");
    for (const std::string& toolkit : toolkits) {
        if (access(concat(toolkit, "/include/cuda_fp16.h").c_str(), R_OK) == 0) {
            // From CUDA 13, libcu++, CUB and Thrust have a folder of their own.
            nvrtc.include_folders = {toolkit + "/include", toolkit + "/include/cccl"};
            break;
        }
    }
    return {};
}

} // namespace

std::string file_of(const void* function) {
    Dl_info loaded{};
    return dladdr(function, &loaded) != 0 ? real_path(loaded.dli_fname).value_or("") : "";
}

Result<> Nvrtc::check(int code) const {
    return code == 0 ? Result<>() : fail(ErrorKind::compilation, "compile", error_string(code));
}

Result<Image> Nvrtc::output(Program program, Measure* measure, Fetch* fetch) const {
    std::size_t size = 0;
    FERROCU_TRY(check(measure(program, &size)));
    auto image = FERROCU_TRY(Image::allocate(size));
    FERROCU_TRY(check(size == 0 ? 0 : fetch(program, image.data())));
    return image;
}

Result<Nvrtc> load_nvrtc(const Device& device) {
    const ComputeCapability gpu = device.properties().compute_capability;
    std::string reason;
    std::string too_new;
    for (const std::string& path : nvrtc_paths()) {
        void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
        if (library == nullptr) {
            reason = reason.empty() ? dlerror() : reason;
            continue;
        }
        Nvrtc nvrtc{library};
        if (nvrtc.missing != nullptr) {
            reason = concat(path, " has no ", nvrtc.missing);
            dlclose(library);
            continue;
        }
        nvrtc.target = FERROCU_TRY(target_flag(nvrtc, gpu));
        if (!nvrtc.target.empty()) {
            FERROCU_TRY(find_toolkit(nvrtc));
            return nvrtc;
        }
        too_new = path;
    }
    return fail(ErrorKind::unsupported, "compile",
                too_new.empty()
                    ? concat("NVRTC could not be loaded (", reason,
                             "); install it, or name its library in FERROCU_NVRTC")
                    : concat(too_new, " has no support for compute ", gpu.major, ".", gpu.minor,
                             "; install an older NVRTC, or name one in FERROCU_NVRTC"));
}

} // namespace ferrocu::detail
