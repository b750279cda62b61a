module;

#include <cuda.h>

export module ferrocu.kernel:code;

import :launch;

extern "C++" {
export namespace ferrocu::detail {
struct KernelDeclarations;
struct TrackedObject;
} // namespace ferrocu::detail

export namespace ferrocu {

struct CompileOptions {
    struct Header {
        std::string name;
        std::string text;
    };

    /// What the log calls the source.
    std::string name = "source.cu";
    /// NVRTC's options, one a string: "-DTILE=16", "-Iinclude". The toolkit's headers need none.
    std::vector<std::string> flags{};
    /// Files that the source can `#include`.
    std::vector<Header> headers{};
    /// Kernels that are not `extern "C"`, as `Module::kernel` will be asked for them:
    /// "scale<float>". Templates are instantiated.
    std::vector<std::string> kernels{};
};

/// Loaded device code. Copies share it. It can be dropped at any time: it is unloaded once its
/// kernels and the graphs that captured them are gone, and their work has finished.
///
/// Loading code and looking up a kernel wait for the context's queued work, as the driver does.
class Module {
public:
    /// PTX, a cubin, a fatbin or Tile IR, from any contiguous range. PTX needs no final NUL, and
    /// the range is finished with when this returns.
    ///
    /// Errors: `compilation` if it is cut short, is none of these, has no code for the GPU, or does
    /// not compile, with the log; `unsupported` if it is newer than the driver.
    template <HostRange Image>
    [[nodiscard]] static Result<Module> load(const Context& context, const Image& image) {
        return load_bytes(context, std::as_bytes(detail::span_of(image)), "load device code");
    }

    /// PTX in a C string. It is a template so that an array, which may be a cubin, keeps its
    /// length.
    template <class Text>
        requires(!HostRange<Text> && std::convertible_to<const Text&, const char*>)
    [[nodiscard]] static Result<Module> load(const Context& context, const Text& ptx) {
        return load_text(context, ptx);
    }

    /// The same, from a file. Errors: also `io`.
    [[nodiscard]] static Result<Module> load_file(const Context& context, const std::string& path);

    /// Compiles CUDA C++ for the context's GPU. NVRTC is loaded by the first call.
    ///
    /// Errors: `compilation`, with the log; `unsupported` if there is no NVRTC, or none for this
    /// GPU.
    [[nodiscard]] static Result<Module> compile(const Context& context, std::string_view source,
                                                const CompileOptions& options = {});

    /// A library that other code loaded, and will unload.
    ///
    /// Safety: it must stay loaded until the work that uses its kernels has finished.
    [[nodiscard]] static Result<Module> borrow(const Context& context, CUlibrary handle);

    Module(const Module&) = default;
    Module& operator=(const Module&) = default;
    ~Module() = default;

    [[nodiscard]] CUlibrary native() const noexcept { return handle_; }
    [[nodiscard]] const Context& context() const noexcept { return context_; }

    /// The warnings and remarks of `compile`. Empty if there were none.
    [[nodiscard]] const std::string& log() const noexcept { return log_; }

    /// The kernel with this name in the image, which is mangled unless it is `extern "C"` or was
    /// named in `CompileOptions::kernels`. Errors: `invalid_argument` if there is none.
    [[nodiscard]] Result<Kernel> kernel(std::string_view name) const;

private:
    Module(const Context& context, CUlibrary handle) noexcept
        : context_(context), handle_(handle) {}
    [[nodiscard]] static Result<Module> load_text(const Context& context, const char* ptx);
    [[nodiscard]] static Result<Module> load_bytes(const Context& context,
                                                   std::span<const std::byte> bytes,
                                                   std::string_view operation);

    Context context_;
    CUlibrary handle_;
    /// Null if it is borrowed.
    std::shared_ptr<const detail::TrackedObject> code_;
    /// Each of `CompileOptions::kernels`, with its name in the image.
    std::vector<std::pair<std::string, std::string>> mangled_;
    /// Null if it is borrowed.
    std::shared_ptr<const detail::KernelDeclarations> declarations_;
    std::string log_;
};

} // namespace ferrocu
} // extern "C++"
