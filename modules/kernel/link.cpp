// Linking with nvJitLink. Its functions are declared here, since its header is an optional part of
// the toolkit. They give 0 for success.
#include <ferrocu/try.hpp>

#include <dlfcn.h>
#include <unistd.h>

import ferrocu.kernel.tokens;
import ferrocu.kernel.compiled;

namespace ferrocu::detail {
namespace {

using LinkHandle = void*;
enum LinkInput { cubin_input = 1, library_input = 6 };

/// The paths of a library's file in the folders that a toolkit may have it in.
std::vector<std::string> paths_beside(const Nvrtc& nvrtc, const std::string& name) {
    const std::string folder = nvrtc.file.substr(0, nvrtc.file.rfind('/') + 1);
    // The second is where the Python packages of CUDA 12 have the linker.
    std::vector<std::string> paths{folder + name, concat(folder, "../../nvjitlink/lib/", name)};
    for (const std::string& toolkit : nvrtc.toolkits) {
        paths.insert(paths.end(),
                     {concat(toolkit, "/lib64/", name), concat(toolkit, "/lib/", name)});
    }
    return paths;
}

/// The functions and variables that a file of PTX defines for others, but for weak ones.
std::set<std::string_view> visible_in(std::string_view ptx) {
    std::set<std::string_view> names;
    Tokens tokens(ptx);
    bool is_before_name = false;
    int depth = 0;
    for (std::string_view word = tokens.next(); !word.empty(); word = tokens.next()) {
        depth += word == "(" ? 1 : word == ")" ? -1 : 0;
        if (is_before_name && depth == 0 && word != ")" && word[0] != '.' && !parse_number(word)) {
            names.insert(word);
            is_before_name = false;
        }
        is_before_name |= word == ".visible";
    }
    return names;
}

/// nvJitLink 13.0 prints this error, keeps the first definition, and reports success.
Result<> check_defined_once(const std::vector<CompiledCode>& units, const CompileJob& job) {
    std::map<std::string_view, std::size_t> defined;
    for (std::size_t i = 0; i < units.size(); ++i) {
        for (const std::string_view name : visible_in(units[i].ptx[0])) {
            if (const auto [first, is_new] = defined.emplace(name, i); !is_new) {
                const std::string readable = demangle(std::string(name).c_str());
                return fail(ErrorKind::compilation, "link",
                            concat(readable.empty() ? name : readable, " is defined in both ",
                                   quote(job.sources[first->second].name), " and ",
                                   quote(job.sources[i].name)));
            }
        }
    }
    return {};
}

} // namespace

/// Every release has the names of its major version's first.
template <class Function>
Function* Linker::find(std::string_view name) const {
    return reinterpret_cast<Function*>(
        dlsym(library_, concat("__nvJitLink", name, "_", major_, "_0").c_str()));
}

Result<Linker> Linker::load(const Nvrtc& nvrtc) {
    if (!nvrtc.target.starts_with("-arch=sm_")) {
        return fail(
            ErrorKind::unsupported, "link",
            "linking needs a toolkit that knows this GPU; install a newer NVRTC and nvJitLink");
    }
    Linker linker;
    linker.major_ = nvrtc.major;
    linker.target_ = nvrtc.target;
    const std::string name = concat("libnvJitLink.so.", nvrtc.major);
    std::vector<std::string> paths = paths_beside(nvrtc, name);
    paths.push_back(name);
    for (auto path = paths.begin(); path != paths.end() && linker.library_ == nullptr; ++path) {
        linker.library_ = dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    if (linker.library_ == nullptr || linker.find<void()>("Create") == nullptr) {
        return fail(ErrorKind::unsupported, "link",
                    concat("several sources and -rdc=true need ", name, "; install it beside ",
                           nvrtc.file));
    }
    for (const std::string& path : paths_beside(nvrtc, "libcudadevrt.a")) {
        if (linker.device_runtime_.empty() && access(path.c_str(), R_OK) == 0) {
            linker.device_runtime_ = path;
        }
    }
    return linker;
}

std::vector<std::string> Linker::files() const {
    return {file_of(find<void>("Create")), device_runtime_};
}

Result<CompiledCode> Linker::link(std::vector<CompiledCode> units, const CompileJob& job) const {
    FERROCU_TRY(check_defined_once(units, job));
    LinkHandle handle = nullptr;
    const auto destroy = gsl::finally([&] {
        if (handle != nullptr) {
            find<int(LinkHandle*)>("Destroy")(&handle);
        }
    });
    const auto output = [&](std::string_view what) {
        std::size_t size = 0;
        std::string text;
        if (find<int(LinkHandle, std::size_t*)>(concat("Get", what, "Size"))(handle, &size) == 0 &&
            size != 0) {
            text.resize(size);
            find<int(LinkHandle, void*)>(concat("Get", what))(handle, text.data());
        }
        return text;
    };
    const auto check = [&](int code) -> Result<> {
        if (code == 0) {
            return {};
        }
        std::string log = handle != nullptr ? output("ErrorLog") : "";
        log.erase(log.find_last_not_of(std::string_view("\n\0", 2)) + 1);
        const bool lacks_runtime = device_runtime_.empty() && log.find("cuda") != std::string::npos;
        return fail(ErrorKind::compilation, "link",
                    concat(log.empty() ? concat("nvJitLink failed with error ", code) : log,
                           lacks_runtime
                               ? "\nThe CUDA Toolkit's libcudadevrt.a was not found; name "
                                 "its folder in CUDA_PATH"
                               : ""));
    };

    std::vector<const char*> options{target_.c_str()};
    if (std::any_of(job.flags.begin(), job.flags.end(), [](const std::string& flag) {
            return flag == "-G" || flag == "--device-debug";
        })) {
        options.push_back("-g");
    }
    FERROCU_TRY(check(find<int(LinkHandle*, std::uint32_t, const char**)>("Create")(
        &handle, static_cast<std::uint32_t>(options.size()), options.data())));
    CompiledCode linked;
    linked.kernels = units[0].kernels;
    for (std::size_t i = 0; i < units.size(); ++i) {
        CompiledCode& unit = units[i];
        FERROCU_TRY(check(find<int(LinkHandle, LinkInput, const void*, std::size_t, const char*)>(
            "AddData")(handle, cubin_input, unit.cubin.data(), unit.cubin.size(),
                       job.sources[i].name.c_str())));
        linked.ptx.push_back(std::move(unit.ptx[0]));
        linked.probes.insert(linked.probes.end(), unit.probes.begin(), unit.probes.end());
        linked.log += concat(linked.log.empty() || unit.log.empty() ? "" : "\n", unit.log);
    }
    if (!device_runtime_.empty()) {
        FERROCU_TRY(check(find<int(LinkHandle, LinkInput, const char*)>("AddFile")(
            handle, library_input, device_runtime_.c_str())));
    }
    FERROCU_TRY(check(find<int(LinkHandle)>("Complete")(handle)));
    linked.cubin = output("LinkedCubin");
    if (linked.cubin.empty()) {
        return fail(ErrorKind::compilation, "link", "nvJitLink made no code");
    }
    return linked;
}

} // namespace ferrocu::detail
