// One source's way through NVRTC.
#include <ferrocu/try.hpp>

#include <locale.h> // NOLINT(modernize-deprecated-headers): uselocale is POSIX's

import ferrocu.kernel.probe;
import ferrocu.kernel.source;
import ferrocu.kernel.compiled;

namespace ferrocu::detail {
namespace {

class Compilation {
public:
    Compilation(const Nvrtc& nvrtc, const CompileJob& job, std::size_t index)
        : nvrtc_(nvrtc), job_(job), source_(job.sources[index]), headers_(job.headers),
          kernels_(index == 0 ? job.kernels : std::vector<std::string>()) {}
    Compilation(const Compilation&) = delete;
    Compilation& operator=(const Compilation&) = delete;

    ~Compilation() {
        nvrtc_.destroy(&program_);
        // Before 12.6.2, nvrtcCompileProgram leaves the thread in the C locale.
        uselocale(locale_);
    }

    Result<> run() {
        probes_.scan(source_.text);
        for (const SourceFile& header : headers_) {
            probes_.scan(header.text);
        }
        Result<> built = build();
        if (!built) {
            auto cleaned = source_;
            auto headers = headers_;
            if (FERROCU_TRY(read_includes(cleaned, headers, job_.include_folders))) {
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

    /// NVRTC keeps the PTX that a cubin came from.
    Result<CompiledCode> code() const {
        CompiledCode code;
        code.cubin = FERROCU_TRY(nvrtc_.output(program_, nvrtc_.cubin_size, nvrtc_.cubin)).text();
        code.ptx.emplace_back(
            FERROCU_TRY(nvrtc_.output(program_, nvrtc_.ptx_size, nvrtc_.ptx)).data());
        if (code.cubin.empty() && code.ptx[0].empty()) {
            std::string cause = "NVRTC makes neither PTX nor a cubin with the flags";
            for (const std::string& flag : job_.flags) {
                cause += concat(" ", quote(flag));
            }
            return fail(ErrorKind::compilation, "compile", cause);
        }
        for (const std::string& kernel : kernels_) {
            code.kernels.push_back(kernel);
            code.kernels.push_back(FERROCU_TRY(symbol_of(kernel)));
        }
        for (const std::string& kernel : probes_.kernels()) {
            if (const auto symbol = symbol_of(SignatureProbes::expression(kernel))) {
                code.probes.insert(code.probes.end(), {kernel, *symbol});
            }
        }
        code.log = log_;
        return code;
    }

private:
    /// For a name expression that the program was given.
    Result<std::string> symbol_of(const std::string& expression) const {
        const char* symbol = nullptr;
        FERROCU_TRY(nvrtc_.check(nvrtc_.mangle(program_, expression.c_str(), &symbol)));
        return symbol != nullptr ? symbol : "";
    }

    Result<> create() {
        std::vector<const char*> texts;
        std::vector<const char*> names;
        for (const SourceFile& header : headers_) {
            texts.push_back(header.text.c_str());
            names.push_back(header.name.c_str());
        }
        nvrtc_.destroy(&program_);
        program_ = nullptr;
        const std::string text = source_.text + probes_.epilogue();
        FERROCU_TRY(nvrtc_.check(nvrtc_.create(&program_, text.c_str(), source_.name.c_str(),
                                               static_cast<int>(texts.size()), texts.data(),
                                               names.data())));
        std::vector<std::string> expressions = kernels_;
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
        std::vector<std::string> flags = job_.flags;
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
    const CompileJob& job_;
    locale_t locale_ = uselocale(nullptr);
    Nvrtc::Program program_ = nullptr;
    SourceFile source_;
    std::vector<SourceFile> headers_;
    std::vector<std::string> kernels_;
    SignatureProbes probes_;
    std::string log_;
};

} // namespace

Result<CompiledCode> compile_unit(const Nvrtc& nvrtc, const CompileJob& job, std::size_t index) {
    Compilation compilation(nvrtc, job, index);
    FERROCU_TRY(compilation.run());
    return compilation.code();
}

} // namespace ferrocu::detail
