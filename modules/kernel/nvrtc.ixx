module;

#include <dlfcn.h>

/// Finds and loads NVRTC.
export module ferrocu.kernel.nvrtc;

export import ferrocu.device;
export import ferrocu.kernel.image;

extern "C++" {
export namespace ferrocu::detail {

/// NVRTC's functions, which give 0 for success. They are declared here because its header is an
/// optional part of the toolkit.
struct Nvrtc {
    using Program = void*;
    using Texts = const char* const*;
    using Measure = int(Program, std::size_t*);
    using Fetch = int(Program, char*);

    void* library;
    const char* missing = nullptr;
    int major = 0;
    /// The file that it was loaded from, with no link in its path.
    std::string file{};
    /// The folders where the rest of its toolkit may be, best first.
    std::vector<std::string> toolkits{};
    /// The option that picks the GPU's architecture.
    std::string target{};
    /// The folders of the toolkit's headers; none if they were not found.
    std::vector<std::string> include_folders{};

    const char* (*error_string)(int) = find<const char*(int)>("nvrtcGetErrorString");
    int (*version)(int*, int*) = find<int(int*, int*)>("nvrtcVersion");
    int (*count_architectures)(int*) = find<int(int*)>("nvrtcGetNumSupportedArchs");
    int (*list_architectures)(int*) = find<int(int*)>("nvrtcGetSupportedArchs");
    using Create = int(Program*, const char*, const char*, int, Texts, Texts);
    Create* create = find<Create>("nvrtcCreateProgram");
    int (*destroy)(Program*) = find<int(Program*)>("nvrtcDestroyProgram");
    int (*add_name)(Program,
                    const char*) = find<int(Program, const char*)>("nvrtcAddNameExpression");
    using Mangle = int(Program, const char*, const char**);
    Mangle* mangle = find<Mangle>("nvrtcGetLoweredName");
    int (*compile)(Program, int, Texts) = find<int(Program, int, Texts)>("nvrtcCompileProgram");
    Measure* log_size = find<Measure>("nvrtcGetProgramLogSize");
    Fetch* log = find<Fetch>("nvrtcGetProgramLog");
    Measure* cubin_size = find<Measure>("nvrtcGetCUBINSize");
    Fetch* cubin = find<Fetch>("nvrtcGetCUBIN");
    Measure* ptx_size = find<Measure>("nvrtcGetPTXSize");
    Fetch* ptx = find<Fetch>("nvrtcGetPTX");

    template <class Function>
    Function* find(const char* name) noexcept {
        void* found = dlsym(library, name);
        missing = found == nullptr ? name : missing;
        return reinterpret_cast<Function*>(found);
    }

    [[nodiscard]] Result<> check(int code) const;
    [[nodiscard]] Result<Image> output(Program program, Measure* measure, Fetch* fetch) const;
};

/// The file that a function was loaded from, with no link in its path.
[[nodiscard]] std::string file_of(const void* function);

/// The newest that serves both the driver and this GPU. It stays loaded, and the next call finds it
/// there. Errors: `unsupported`.
[[nodiscard]] Result<Nvrtc> load_nvrtc(const Device& device);

} // namespace ferrocu::detail
} // extern "C++"
