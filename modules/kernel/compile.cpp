#include <ferrocu/try.hpp>

#include <locale.h> // NOLINT(modernize-deprecated-headers): uselocale is POSIX's

import ferrocu.trace;
import ferrocu.kernel;
import ferrocu.kernel.image;
import ferrocu.kernel.nvrtc;
import ferrocu.kernel.probe;
import ferrocu.kernel.source;

namespace ferrocu {

using namespace detail;

namespace {

/// The caller's flags, and those that they leave to us.
Result<std::vector<std::string>> flags_for(const Nvrtc& nvrtc, const CompileOptions& options) {
    std::vector<std::string> flags;
    bool has_target = false;
    for (const std::string& given : options.flags) {
        const std::string_view flag = trim(given);
        if (flag == "--optix-ir" || flag == "-optix-ir") {
            return fail(ErrorKind::compilation, "compile",
                        concat(flag, " makes code that only OptiX can load"));
        }
        const bool is_target = flag.starts_with("-arch") || flag.starts_with("--gpu-architecture");
        // -dlto leaves the work to a linker, and one file is optimised as a whole without it.
        if (!flag.empty() && flag != "-dlto" && flag != "--dlink-time-opt" &&
            !(is_target && flag.ends_with("=native"))) {
            flags.emplace_back(flag);
            has_target |= is_target;
        }
    }
    if (!has_target) {
        flags.push_back(nvrtc.target);
    }
    return flags;
}

/// The folders of the -I flags.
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

/// One source's way through NVRTC.
class Compilation {
public:
    Compilation(const Nvrtc& nvrtc, const CompileOptions& options) noexcept
        : nvrtc_(nvrtc), options_(options) {}
    Compilation(const Compilation&) = delete;
    Compilation& operator=(const Compilation&) = delete;

    ~Compilation() {
        nvrtc_.destroy(&program_);
        // Before 12.6.2, nvrtcCompileProgram leaves the thread in the C locale.
        uselocale(locale_);
    }

    Result<> run(std::string_view source) {
        flags_ = FERROCU_TRY(flags_for(nvrtc_, options_));
        source_.name = options_.name;
        source_.text = FERROCU_TRY(clean_source(source));
        probes_.scan(source_.text);
        for (const auto& [name, given] : options_.headers) {
            std::string text = FERROCU_TRY(clean_source(given));
            probes_.scan(text);
            headers_.push_back({std::string(trim(name)), std::move(text)});
        }
        Result<> built = build();
        if (!built) {
            auto cleaned = source_;
            auto headers = headers_;
            if (FERROCU_TRY(read_includes(cleaned, headers, include_folders(flags_)))) {
                source_ = std::move(cleaned);
                headers_ = std::move(headers);
                built = build();
            }
        }
        if (!built && !probes_.kernels().empty()) {
            // A probe may be at fault, as for an overloaded name, and no log should mention one.
            probes_ = {};
            built = build();
        }
        return built;
    }

    const std::string& log() const noexcept { return log_; }

    /// The first that the driver takes is used. A cubin comes with its PTX, as nvcc would have it,
    /// for whatever cannot run machine code. It also comes alone, since the fatbin's format is
    /// NVIDIA's own, and grows with each architecture.
    Result<std::vector<std::string>> images() const {
        const auto cubin = FERROCU_TRY(nvrtc_.output(program_, nvrtc_.cubin_size, nvrtc_.cubin));
        const auto ptx = FERROCU_TRY(nvrtc_.output(program_, nvrtc_.ptx_size, nvrtc_.ptx));
        const std::string code(cubin.text());
        const std::string text = ptx.data();
        if (!code.empty() && !text.empty()) {
            return std::vector{pack_fatbin(code, text), code};
        }
        if (!code.empty() || !text.empty()) {
            return std::vector{code + text};
        }
        std::string cause = "NVRTC makes neither PTX nor a cubin with the flags";
        for (const std::string& flag : flags_) {
            cause += concat(" ", quote(flag));
        }
        return fail(ErrorKind::compilation, "compile", cause);
    }

    /// For a name expression that the program was given.
    Result<std::string> symbol_of(const std::string& expression) const {
        const char* symbol = nullptr;
        FERROCU_TRY(nvrtc_.check(nvrtc_.mangle(program_, expression.c_str(), &symbol)));
        return symbol != nullptr ? symbol : "";
    }

    /// NVRTC keeps the PTX that a cubin came from.
    KernelDeclarations declarations() const {
        const auto ptx = nvrtc_.output(program_, nvrtc_.ptx_size, nvrtc_.ptx);
        KernelDeclarations declared = ptx ? parse_entries(ptx->text()) : KernelDeclarations();
        for (const std::string& kernel : probes_.kernels()) {
            if (const auto symbol = symbol_of(SignatureProbes::expression(kernel))) {
                declared.by_symbol[kernel].from_type = SignatureProbes::parameters(symbol->c_str());
            }
        }
        return declared;
    }

private:
    Result<> create() {
        std::vector<const char*> texts;
        std::vector<const char*> names;
        for (const CompileOptions::Header& header : headers_) {
            texts.push_back(header.text.c_str());
            names.push_back(header.name.c_str());
        }
        nvrtc_.destroy(&program_);
        program_ = nullptr;
        const std::string text = source_.text + probes_.epilogue();
        FERROCU_TRY(nvrtc_.check(nvrtc_.create(&program_, text.c_str(), source_.name.c_str(),
                                               static_cast<int>(texts.size()), texts.data(),
                                               names.data())));
        std::vector<std::string> expressions = options_.kernels;
        for (const std::string& kernel : probes_.kernels()) {
            expressions.push_back(SignatureProbes::expression(kernel));
        }
        for (const std::string& expression : expressions) {
            FERROCU_TRY(nvrtc_.check(nvrtc_.add_name(program_, expression.c_str())));
        }
        return {};
    }

    Result<> build() {
        FERROCU_TRY(create());
        std::vector<std::string> flags = flags_;
        for (const std::string& folder : nvrtc_.include_folders) {
            flags.push_back("-I" + folder);
        }
        std::vector<const char*> words;
        words.reserve(flags.size());
        for (const std::string& flag : flags) {
            words.push_back(flag.c_str());
        }
        const int code = nvrtc_.compile(program_, static_cast<int>(words.size()), words.data());
        log_ = FERROCU_TRY(nvrtc_.output(program_, nvrtc_.log_size, nvrtc_.log)).data();
        log_.erase(log_.find_last_not_of('\n') + 1);
        if (code == 0 || log_.empty()) {
            return nvrtc_.check(code);
        }
        const bool lacks_headers =
            nvrtc_.include_folders.empty() && log_.find("open source file") != std::string::npos;
        return fail(ErrorKind::compilation, "compile",
                    concat(log_, lacks_headers
                                     ? "\nThe CUDA Toolkit's headers were not found; name "
                                       "its folder in CUDA_PATH"
                                     : ""));
    }

    const Nvrtc& nvrtc_;
    const CompileOptions& options_;
    locale_t locale_ = uselocale(nullptr);
    Nvrtc::Program program_ = nullptr;
    std::vector<std::string> flags_;
    CompileOptions::Header source_;
    std::vector<CompileOptions::Header> headers_;
    SignatureProbes probes_;
    std::string log_;
};

} // namespace

Result<Module> Module::compile(const Context& context, std::string_view source,
                               const CompileOptions& options) {
    const std::string operation = "compile " + quote(options.name);
    const auto attempt = [&]() -> Result<Module> {
        const LibraryRange range("compile");
        // In a forked child or a host callback this fails before the slow part.
        FERROCU_TRY(record_of(context).enter());
        const Nvrtc nvrtc = FERROCU_TRY(load_nvrtc(context.device()));
        Compilation compilation(nvrtc, options);
        FERROCU_TRY(compilation.run(source));
        const auto images = FERROCU_TRY(compilation.images());
        const auto load = [&](const std::string& image) {
            return load_bytes(context, std::as_bytes(std::span(image)), operation);
        };
        auto first = load(images.front());
        const bool is_refused = !first && images.size() > 1 &&
                                (first.error().kind() == ErrorKind::compilation ||
                                 first.error().kind() == ErrorKind::unsupported);
        auto loaded = FERROCU_TRY(is_refused ? load(images.back()) : std::move(first));
        for (const std::string& kernel : options.kernels) {
            loaded.mangled_.emplace_back(kernel, FERROCU_TRY(compilation.symbol_of(kernel)));
        }
        loaded.declarations_ =
            std::make_shared<const KernelDeclarations>(compilation.declarations());
        loaded.log_ = compilation.log();
        return loaded;
    };
    return attempt().map_error([&](const CudaError& error) { return error.during(operation); });
}

} // namespace ferrocu
