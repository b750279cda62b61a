#include "view_text.h"

#include <ferrocu/try.hpp>

import ferrocu.trace;
import ferrocu.kernel;
import ferrocu.kernel.probe;
import ferrocu.kernel.source;
import ferrocu.kernel.compiled;

namespace ferrocu {

using namespace detail;

namespace {

bool is_relocatable_flag(std::string_view flag) noexcept {
    return flag == "-dc" || flag == "--device-c" ||
           ((flag.starts_with("-rdc") || flag.starts_with("--relocatable-device-code")) &&
            flag.ends_with("true"));
}

bool needs_linking(const CompileOptions& options) {
    return !options.sources.empty() ||
           std::any_of(options.flags.begin(), options.flags.end(),
                       [](const std::string& flag) { return is_relocatable_flag(trim(flag)); });
}

/// The caller's flags, and those that they leave to us.
Result<std::vector<std::string>> flags_for(const Nvrtc& nvrtc, const CompileOptions& options) {
    const bool links = needs_linking(options);
    std::vector<std::string> flags;
    bool has_target = false;
    for (const std::string& given : options.flags) {
        const std::string_view flag = trim(given);
        if (flag == "--optix-ir" || flag == "-optix-ir") {
            return fail(ErrorKind::compilation, "compile",
                        concat(flag, " makes code that only OptiX can load"));
        }
        const bool is_target = flag.starts_with("-arch") || flag.starts_with("--gpu-architecture");
        // With -dlto NVRTC gives no PTX, which the checks of arguments read. Linked code is only
        // machine code, so it must be for this very GPU.
        if (!flag.empty() && flag != "-dlto" && flag != "--dlink-time-opt" &&
            !is_relocatable_flag(flag) && !(is_target && (links || flag.ends_with("=native")))) {
            flags.emplace_back(flag);
            has_target |= is_target;
        }
    }
    if (!has_target) {
        flags.push_back(nvrtc.target);
    }
    if (links) {
        flags.emplace_back("-rdc=true");
    }
    return flags;
}

std::vector<std::string> include_folders(const std::vector<std::string>& flags) {
    std::vector<std::string> folders;
    for (std::size_t i = 0; i < flags.size(); ++i) {
        for (const std::string_view option : {"-I", "--include-path"}) {
            if (flags[i] == option && i + 1 < flags.size()) {
                folders.push_back(flags[i + 1]);
            } else if (flags[i].starts_with(option)) {
                const std::string_view value =
                    trim(std::string_view(flags[i]).substr(option.size()));
                folders.emplace_back(value.substr(value.starts_with('=') ? 1 : 0));
            }
        }
    }
    return folders;
}

Result<CompileJob> job_for(const Nvrtc& nvrtc, std::string_view source,
                           const CompileOptions& options) {
    CompileJob job;
    const auto add = [](std::vector<SourceFile>& files, std::string_view name,
                        std::string_view given) -> Result<> {
        std::string text = FERROCU_TRY(clean_source(given));
        files.push_back({std::string(name), std::move(text)});
        return {};
    };
    FERROCU_TRY(add(job.sources, options.name, source));
    for (const auto& [name, text] : options.sources) {
        FERROCU_TRY(add(job.sources, name, text));
    }
    for (const auto& [name, text] : options.headers) {
        FERROCU_TRY(add(job.headers, trim(name), text));
    }
    if (constexpr const char* view = "ferrocu/view.hpp";
        std::none_of(job.headers.begin(), job.headers.end(),
                     [&](const SourceFile& each) { return each.name == view; })) {
        job.headers.push_back({view, view_header_text});
    }
    job.flags = FERROCU_TRY(flags_for(nvrtc, options));
    job.include_folders = include_folders(job.flags);
    job.kernels = options.kernels;
    return job;
}

Result<CompiledCode> build_job(const Nvrtc& nvrtc, const std::optional<Linker>& linker,
                               const CompileJob& job) {
    std::vector<CompiledCode> units;
    units.reserve(job.sources.size());
    for (std::size_t i = 0; i < job.sources.size(); ++i) {
        units.push_back(FERROCU_TRY(compile_unit(nvrtc, job, i)));
    }
    return linker ? linker->link(std::move(units), job) : std::move(units[0]);
}

KernelDeclarations declarations_of(const CompiledCode& code) {
    KernelDeclarations declared{{}, !code.ptx[0].empty()};
    for (const std::string& ptx : code.ptx) {
        declared.by_symbol.merge(parse_entries(ptx).by_symbol);
    }
    for (std::size_t i = 0; i + 1 < code.probes.size(); i += 2) {
        if (auto parameters = SignatureProbes::parameters(code.probes[i + 1].c_str())) {
            declared.by_symbol[code.probes[i]].from_type = std::move(parameters);
        }
    }
    return declared;
}

} // namespace

Result<Module> Module::load_compiled(const Context& context, const CompiledCode& code) {
    const auto load = [&](const std::string& image) {
        return load_image(context, std::as_bytes(std::span(image)), false);
    };
    // A cubin comes with its PTX, as nvcc would have it, for whatever cannot run machine code. The
    // fatbin's format is NVIDIA's own, and grows with each architecture, so the driver may refuse
    // it.
    const bool has_both = !code.cubin.empty() && !code.ptx[0].empty();
    auto first = load(has_both ? pack_fatbin(code.cubin, code.ptx) : code.cubin + code.ptx[0]);
    const bool is_refused = !first && has_both &&
                            (first.error().kind() == ErrorKind::compilation ||
                             first.error().kind() == ErrorKind::unsupported);
    auto loaded = FERROCU_TRY(is_refused ? load(code.cubin) : std::move(first));
    for (std::size_t i = 0; i + 1 < code.kernels.size(); i += 2) {
        loaded.mangled_.emplace_back(code.kernels[i], code.kernels[i + 1]);
    }
    loaded.declarations_ = std::make_shared<const KernelDeclarations>(declarations_of(code));
    loaded.log_ = code.log;
    return loaded;
}

Result<Module> Module::compile(const Context& context, std::string_view source,
                               const CompileOptions& options) {
    const auto attempt = [&]() -> Result<Module> {
        const LibraryRange range("compile");
        // In a forked child or a host callback this fails before the slow part.
        FERROCU_TRY(record_of(context).enter());
        const Nvrtc nvrtc = FERROCU_TRY(load_nvrtc(context.device()));
        const CompileJob job = FERROCU_TRY(job_for(nvrtc, source, options));
        std::optional<Linker> linker;
        std::vector<std::string> tools;
        if (needs_linking(options)) {
            tools = linker.emplace(FERROCU_TRY(Linker::load(nvrtc))).files();
        }
        tools.push_back(nvrtc.file);

        const CompileCache cache = FERROCU_TRY(CompileCache::open());
        const auto key = cache.is_on() ? fingerprint(nvrtc, job, tools) : std::nullopt;
        if (const auto cached = key ? cache.find(*key) : std::nullopt) {
            return load_compiled(context, *cached);
        }
        const CompiledCode code = FERROCU_TRY(build_job(nvrtc, linker, job));
        auto loaded = FERROCU_TRY(load_compiled(context, code));
        // A header may have been saved while the compiler ran.
        if (key && key == fingerprint(nvrtc, job, tools)) {
            cache.store(*key, code);
        }
        return loaded;
    };
    return attempt().map_error(
        [&](const CudaError& error) { return error.during("compile " + quote(options.name)); });
}

} // namespace ferrocu
