/// The steps from source to device code, and the cache that skips them.
export module ferrocu.kernel.compiled;

export import ferrocu.kernel.nvrtc;
export import ferrocu.kernel.signature;

extern "C++" {
export namespace ferrocu::detail {

using SourceFile = CompileOptions::Source;

/// All that decides what the compiler makes, but for the files that it reads.
struct CompileJob {
    /// The main one first.
    std::vector<SourceFile> sources;
    std::vector<SourceFile> headers;
    /// With the target.
    std::vector<std::string> flags;
    /// The folders of the -I flags.
    std::vector<std::string> include_folders;
    /// Name expressions for the main source.
    std::vector<std::string> kernels;
};

struct CompiledCode {
    /// Empty for a virtual architecture.
    std::string cubin;
    /// One for each source.
    std::vector<std::string> ptx;
    /// Each name expression, and then its symbol.
    std::vector<std::string> kernels;
    /// Each `extern "C"` kernel that was probed, and then the probe's symbol.
    std::vector<std::string> probes;
    std::string log;
};

/// One of the job's sources through NVRTC. Errors: `compilation`, with the log.
[[nodiscard]] Result<CompiledCode> compile_unit(const Nvrtc& nvrtc, const CompileJob& job,
                                                std::size_t index);

/// nvJitLink of NVRTC's own toolkit, which stays loaded.
class Linker {
public:
    /// Errors: `unsupported`.
    [[nodiscard]] static Result<Linker> load(const Nvrtc& nvrtc);

    /// Its library, and that for launches from a kernel if it was found.
    [[nodiscard]] std::vector<std::string> files() const;

    /// Errors: `compilation`, with the log.
    [[nodiscard]] Result<CompiledCode> link(std::vector<CompiledCode> units,
                                            const CompileJob& job) const;

private:
    template <class Function>
    [[nodiscard]] Function* find(std::string_view name) const;

    void* library_ = nullptr;
    int major_ = 0;
    std::string target_;
    std::string device_runtime_;
};

/// Text that differs whenever the job's result may: it has the job, the state of the compiler's
/// files, and a hash of each file that could be included. No value if that cannot be known.
[[nodiscard]] std::optional<std::string> fingerprint(const Nvrtc& nvrtc, const CompileJob& job,
                                                     const std::vector<std::string>& tools);

/// Joins texts so that they can be told apart again.
[[nodiscard]] std::string pack_texts(std::span<const std::string> texts);

/// Compiled code in the user's cache folder. Any number of processes may share it. Whatever cannot
/// be read or written is a miss.
class CompileCache {
public:
    /// Errors: `invalid_setting`.
    [[nodiscard]] static Result<CompileCache> open();

    [[nodiscard]] bool is_on() const noexcept { return limit_ != 0 && !folder_.empty(); }
    [[nodiscard]] std::optional<CompiledCode> find(const std::string& key) const;
    void store(const std::string& key, const CompiledCode& code) const;

private:
    std::string folder_;
    std::size_t limit_ = 0;
};

} // namespace ferrocu::detail
} // extern "C++"
