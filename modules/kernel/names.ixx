/// The names by which people ask for kernels and variables.
export module ferrocu.kernel.names;

export import ferrocu.kernel.signature;

extern "C++" {
export namespace ferrocu::detail {

struct KernelName {
    explicit KernelName(std::string mangled);

    /// As the image has it.
    std::string symbol;
    /// "maths::scale<float>".
    std::string plain;
    /// "maths::scale<float>(float*, int)", which tells overloads apart.
    std::string whole;
};

class KernelNames {
public:
    explicit KernelNames(const std::vector<std::string>& symbols);

    /// The shortest name of each that `find` takes, in order.
    [[nodiscard]] std::vector<std::string> list() const;

    /// The symbol of the one kernel with this plain or whole name. The error says which are near.
    [[nodiscard]] tl::expected<std::string, std::string> find(std::string_view name) const;

private:
    std::vector<KernelName> all_;
};

/// The symbol of a variable such as "maths::table".
[[nodiscard]] std::string mangle_variable(std::string_view name);

} // namespace ferrocu::detail
} // extern "C++"
