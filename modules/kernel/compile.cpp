#include <ferrocu/try.hpp>

#include <cuda.h>
#include <dlfcn.h>

import ferrocu.driver;
import ferrocu.trace;
import ferrocu.kernel;
import ferrocu.kernel.image;
import ferrocu.kernel.probe;

namespace ferrocu {

using namespace detail;

namespace {

/// NVRTC's functions, which give 0 for success. They are declared here because its header is an
/// optional part of the toolkit.
struct Nvrtc {
    using Program = void*;
    using Texts = const char* const*;
    using Measure = int(Program, std::size_t*);
    using Fetch = int(Program, char*);

    void* library;
    const char* missing = nullptr;

    const char* (*error_string)(int) = find<const char*(int)>("nvrtcGetErrorString");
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

    Result<> check(int code) const {
        return code == 0 ? Result<>() : fail(ErrorKind::compilation, "compile", error_string(code));
    }

    Result<Image> output(Program program, Measure* measure, Fetch* fetch) const {
        std::size_t size = 0;
        FERROCU_TRY(check(measure(program, &size)));
        auto image = FERROCU_TRY(Image::allocate(size));
        FERROCU_TRY(check(size == 0 ? 0 : fetch(program, image.data())));
        return image;
    }
};

/// Where NVRTC may be, best first. The driver cannot run the output of a later major release.
std::vector<std::string> candidates() {
    if (const char* named = std::getenv("FERROCU_NVRTC"); named != nullptr && *named != '\0') {
        return {named};
    }
    std::vector<std::string> folders{""};
    for (const char* toolkit :
         {static_cast<const char*>(std::getenv("CUDA_PATH")),
          static_cast<const char*>(std::getenv("CUDA_HOME")), "/usr/local/cuda"}) {
        if (toolkit != nullptr && *toolkit != '\0') {
            folders.push_back(concat(toolkit, "/lib64/"));
            folders.push_back(concat(toolkit, "/lib/"));
        }
    }
    std::vector<std::string> paths;
    for (int major = driver::version().value_or(CUDA_VERSION) / 1000; major >= 12; --major) {
        for (const std::string& folder : folders) {
            paths.push_back(concat(folder, "libnvrtc.so.", major));
        }
    }
    return paths;
}

/// A library that was found stays loaded, and the next call finds it there.
Result<Nvrtc> load_nvrtc() {
    std::string reason;
    for (const std::string& path : candidates()) {
        void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
        if (library == nullptr) {
            reason = reason.empty() ? dlerror() : reason;
            continue;
        }
        const Nvrtc nvrtc{library};
        if (nvrtc.missing == nullptr) {
            return nvrtc;
        }
        reason = concat(path, " has no ", nvrtc.missing);
        dlclose(library);
    }
    return fail(ErrorKind::unsupported, "compile",
                concat("NVRTC could not be loaded (", reason,
                       "); install it, or name its library in FERROCU_NVRTC"));
}

/// Asks for a cubin, which an older driver of the same major release can load, or for PTX if the
/// GPU is newer than NVRTC.
Result<std::string> target_flag(const Nvrtc& nvrtc, const Device& device) {
    int count = 0;
    FERROCU_TRY(nvrtc.check(nvrtc.count_architectures(&count)));
    std::vector<int> known(static_cast<std::size_t>(count));
    FERROCU_TRY(nvrtc.check(nvrtc.list_architectures(known.data())));
    const auto [major, minor] = device.properties().compute_capability;
    const int wanted = 10 * major + minor;
    int best = 0;
    for (const int each : known) {
        best = each <= wanted ? std::max(best, each) : best;
    }
    if (best == 0) {
        return fail(ErrorKind::unsupported, "compile",
                    concat("this NVRTC has no support for compute ", major, ".", minor,
                           "; name an older one in FERROCU_NVRTC"));
    }
    return concat(best == wanted ? "-arch=sm_" : "-arch=compute_", best);
}

Result<> run(const Nvrtc& nvrtc, Nvrtc::Program program, const Device& device,
             const CompileOptions& options) {
    for (const std::string& kernel : options.kernels) {
        FERROCU_TRY(nvrtc.check(nvrtc.add_name(program, kernel.c_str())));
    }
    std::vector<const char*> flags;
    bool has_target = false;
    for (const std::string& flag : options.flags) {
        flags.push_back(flag.c_str());
        has_target |= flag.starts_with("-arch") || flag.starts_with("--gpu-architecture");
    }
    std::string target;
    if (!has_target) {
        target = FERROCU_TRY(target_flag(nvrtc, device));
        flags.push_back(target.c_str());
    }
    const int code = nvrtc.compile(program, static_cast<int>(flags.size()), flags.data());
    if (code == 0) {
        return {};
    }
    std::string log = FERROCU_TRY(nvrtc.output(program, nvrtc.log_size, nvrtc.log)).data();
    log.erase(log.find_last_not_of('\n') + 1);
    return fail(ErrorKind::compilation, "compile", log.empty() ? nvrtc.error_string(code) : log);
}

/// Makes `program` and compiles it. The caller destroys it, also after a failure.
Result<> build(const Nvrtc& nvrtc, Nvrtc::Program& program, const Device& device,
               std::string_view source, const CompileOptions& options,
               const SignatureProbes& probes) {
    std::vector<const char*> texts;
    std::vector<const char*> names;
    for (const CompileOptions::Header& header : options.headers) {
        texts.push_back(header.text.c_str());
        names.push_back(header.name.c_str());
    }
    const std::string text = concat(source.substr(0, source.find('\0')), probes.epilogue());
    FERROCU_TRY(
        nvrtc.check(nvrtc.create(&program, text.c_str(), options.name.c_str(),
                                 static_cast<int>(texts.size()), texts.data(), names.data())));
    for (const std::string& kernel : probes.kernels()) {
        FERROCU_TRY(
            nvrtc.check(nvrtc.add_name(program, SignatureProbes::expression(kernel).c_str())));
    }
    return run(nvrtc, program, device, options);
}

/// What a compiled program tells of its kernels. NVRTC keeps the PTX that a cubin came from.
KernelDeclarations declarations_of(const Nvrtc& nvrtc, Nvrtc::Program program,
                                   const SignatureProbes& probes) {
    const auto ptx = nvrtc.output(program, nvrtc.ptx_size, nvrtc.ptx);
    KernelDeclarations declarations = ptx ? parse_entries(ptx->text()) : KernelDeclarations();
    for (const std::string& kernel : probes.kernels()) {
        const char* symbol = nullptr;
        if (nvrtc.mangle(program, SignatureProbes::expression(kernel).c_str(), &symbol) == 0 &&
            symbol != nullptr) {
            declarations.by_symbol[kernel].from_type = SignatureProbes::parameters(symbol);
        }
    }
    return declarations;
}

} // namespace

Result<Module> Module::compile(const Context& context, std::string_view source,
                               const CompileOptions& options) {
    const std::string operation = "compile " + quote(options.name);
    const auto attempt = [&]() -> Result<Module> {
        const TraceRange range("ferrocu: compile");
        // In a forked child or a host callback this fails before the slow part.
        FERROCU_TRY(record_of(context).enter());
        const Nvrtc nvrtc = FERROCU_TRY(load_nvrtc());
        SignatureProbes probes;
        probes.scan(source);
        for (const CompileOptions::Header& header : options.headers) {
            probes.scan(header.text);
        }
        Nvrtc::Program program = nullptr;
        const auto destroy = gsl::finally([&] { nvrtc.destroy(&program); });
        Result<> built = build(nvrtc, program, context.device(), source, options, probes);
        if (!built && !probes.kernels().empty()) {
            // A probe may be at fault, as for an overloaded name, and no log should mention one.
            nvrtc.destroy(&program);
            program = nullptr;
            probes = {};
            built = build(nvrtc, program, context.device(), source, options, probes);
        }
        FERROCU_TRY(std::move(built));

        auto image = FERROCU_TRY(nvrtc.output(program, nvrtc.cubin_size, nvrtc.cubin));
        if (image.bytes().empty()) {
            image = FERROCU_TRY(nvrtc.output(program, nvrtc.ptx_size, nvrtc.ptx));
        }
        auto loaded = FERROCU_TRY(load_bytes(context, image.bytes(), operation));
        for (const std::string& kernel : options.kernels) {
            const char* symbol = nullptr;
            FERROCU_TRY(nvrtc.check(nvrtc.mangle(program, kernel.c_str(), &symbol)));
            loaded.mangled_.emplace_back(kernel, symbol);
        }
        loaded.declarations_ =
            std::make_shared<const KernelDeclarations>(declarations_of(nvrtc, program, probes));
        return loaded;
    };
    return attempt().map_error([&](const CudaError& error) { return error.during(operation); });
}

} // namespace ferrocu
