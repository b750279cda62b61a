module;

#include <ferrocu/try.hpp>

#include <cuda.h>

export module ferrocu.kernel:code;

import ferrocu.tracking.region;
import ferrocu.memory;
import :launch;
import :typed;

extern "C++" {
export namespace ferrocu::detail {
struct CompiledCode;
struct KernelDeclarations;
struct TrackedObject;
} // namespace ferrocu::detail

export namespace ferrocu {

struct CompileOptions {
    struct Header {
        std::string name;
        std::string text;
    };
    using Source = Header;

    /// What the log calls the source.
    std::string name = "source.cu";
    /// NVRTC's options, one a string: "-DTILE=16", "-Iinclude". The toolkit's headers need none.
    std::vector<std::string> flags{};
    /// Files that the source can `#include`.
    std::vector<Header> headers{};
    /// Instances of the source's kernel templates, such as "scale<float>".
    std::vector<std::string> kernels{};
    /// More sources, which are compiled one by one with the same flags and headers, and linked.
    std::vector<Source> sources{};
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

    /// Compiles CUDA C++ for the context's GPU. NVRTC is loaded by the first call, and nvJitLink by
    /// the first with several sources or `-rdc=true`. The code is cached on disk.
    ///
    /// Errors: `compilation`, with the log; `unsupported` if either is missing, or is not for this
    /// GPU; `invalid_setting`.
    [[nodiscard]] static Result<Module> compile(const Context& context, std::string_view source,
                                                const CompileOptions& options = {});

    /// A library that other code loaded, and will unload.
    ///
    /// Safety: it must stay loaded until the work that uses its kernels has finished.
    [[nodiscard]] static Result<Module> borrow(const Context& context, CUlibrary handle);

    /// The same, but it is unloaded as one of ferrocu's own.
    [[nodiscard]] static Result<Module> adopt(const Context& context, CUlibrary handle);

    Module(const Module&) = default;
    Module& operator=(const Module&) = default;
    ~Module() = default;

    [[nodiscard]] CUlibrary native() const noexcept { return handle_; }
    [[nodiscard]] const Context& context() const noexcept { return context_; }

    /// Leaves it to you to unload. This and its copies are borrowed from then on.
    ///
    /// Errors: `invalid_argument` if it is borrowed already.
    [[nodiscard]] Result<CUlibrary> release();

    /// The warnings and remarks of `compile`. Empty if there were none.
    [[nodiscard]] const std::string& log() const noexcept { return log_; }

    /// The kernel with this name, as the source has it or mangled. An overloaded one needs its
    /// parameters too: "scale(float*, int)".
    ///
    /// Errors: `invalid_argument` if there is none, which suggests the near names.
    [[nodiscard]] Result<Kernel> kernel(std::string_view name) const;

    /// The same with a signature, as from `Kernel::as`.
    template <class Signature>
    [[nodiscard]] Result<TypedKernel<Signature>> kernel(std::string_view name) const {
        return FERROCU_TRY(kernel(name)).template as<Signature>();
    }

    /// A name that `kernel` takes for each of them, in order.
    [[nodiscard]] Result<std::vector<std::string>> kernel_names() const;

    /// The elements of a `__device__` or `__constant__` variable, in the module's context.
    /// Operations on them are ordered with the launches of its kernels. The span expires with the
    /// last copy of the module and of those kernels.
    ///
    /// Errors: `invalid_argument` if there is none of that name, or its bytes do not make `T`s.
    template <Element T>
    [[nodiscard]] Result<DeviceSpan<T>> global(std::string_view name) const {
        return detail::SpanAccess::make<T, MemoryKind::device>(
            FERROCU_TRY(global_bytes(name, sizeof(T), alignof(T))));
    }

private:
    Module(const Context& context, CUlibrary handle, bool is_ours);
    [[nodiscard]] static Result<Module> load_text(const Context& context, const char* ptx);
    [[nodiscard]] static Result<Module> load_bytes(const Context& context,
                                                   std::span<const std::byte> bytes,
                                                   std::string_view operation);
    [[nodiscard]] static Result<Module>
    load_image(const Context& context, std::span<const std::byte> bytes, bool reads_declarations);
    [[nodiscard]] static Result<Module> load_compiled(const Context& context,
                                                      const detail::CompiledCode& code);
    [[nodiscard]] Result<std::vector<std::string>> symbols() const;
    [[nodiscard]] Result<detail::Region> global_bytes(std::string_view name, std::size_t size,
                                                      std::size_t alignment) const;

    Context context_;
    CUlibrary handle_;
    /// Its kernels' attributes are ours to set.
    bool is_ours_;
    std::shared_ptr<const detail::TrackedObject> code_;
    /// Each of `CompileOptions::kernels`, with its name in the image.
    std::vector<std::pair<std::string, std::string>> mangled_;
    /// Null if other code loaded it.
    std::shared_ptr<const detail::KernelDeclarations> declarations_;
    std::string log_;
};

} // namespace ferrocu
} // extern "C++"
