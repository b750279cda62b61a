/// Has the compiler tell the types of `extern "C"` kernels, whose own names do not.
export module ferrocu.kernel.probe;

export import ferrocu.kernel.signature;

extern "C++" {
export namespace ferrocu::detail {

/// Each kernel's type is made the argument of a template, whose mangled name NVRTC gives. The
/// template is only declared, so the image gains nothing.
class SignatureProbes {
public:
    /// Adds what look like `extern "C"` kernels at global scope. The text is not preprocessed, so
    /// some may not exist, and those that macros make are missed.
    void scan(std::string_view source);

    [[nodiscard]] const std::set<std::string>& kernels() const noexcept { return kernels_; }

    /// What must follow the source.
    [[nodiscard]] std::string epilogue() const;

    /// The name expression for one of the kernels.
    [[nodiscard]] static std::string expression(std::string_view kernel);

    /// Reads the expression's mangled name. No value if the kernel does not exist.
    [[nodiscard]] static std::optional<KernelParameters> parameters(const char* symbol);

private:
    std::set<std::string> kernels_;
};

} // namespace ferrocu::detail
} // extern "C++"
