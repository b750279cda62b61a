/// What device code tells of its kernels' parameters.
export module ferrocu.kernel.signature;

export import ferrocu.support;
export import ferrocu.kernel;

extern "C++" {
export namespace ferrocu::detail {

class ScalarSet {
public:
    constexpr ScalarSet(std::initializer_list<ScalarType> types) noexcept {
        for (const ScalarType type : types) {
            bits_ |= bit(type);
        }
    }

    [[nodiscard]] static constexpr ScalarSet all() noexcept {
        ScalarSet set{};
        set.bits_ = ~0U;
        return set;
    }

    [[nodiscard]] constexpr ScalarSet with(ScalarSet more) const noexcept {
        more.bits_ |= bits_;
        return more;
    }

    [[nodiscard]] constexpr bool contains(ScalarType type) const noexcept {
        return (bits_ & bit(type)) != 0;
    }

    [[nodiscard]] constexpr bool operator==(const ScalarSet&) const noexcept = default;

private:
    static constexpr unsigned bit(ScalarType type) noexcept {
        return 1U << static_cast<unsigned>(type);
    }

    unsigned bits_ = 0;
};

/// What a parameter's type lets the kernel do with the memory that it points to.
enum class PointeeAccess : std::uint8_t { unknown, read_only, writable };

/// As it is first made, it stands for a parameter of which nothing is known, and takes anything.
struct KernelParameter {
    /// 0 if it is not known.
    std::size_t size = 0;
    /// What it takes by value.
    ScalarSet values = ScalarSet::all();
    /// The elements of the memory and the pointers that it takes.
    ScalarSet elements = ScalarSet::all();
    /// Those of the views that it takes.
    ScalarSet viewed = ScalarSet::all();
    bool is_pointer = false;
    PointeeAccess access = PointeeAccess::unknown;
    /// Its type, for messages. Empty if it is not known.
    std::string name{};

    [[nodiscard]] static KernelParameter number(ScalarType type, std::string_view name);
    [[nodiscard]] static KernelParameter pointer(ScalarSet elements, PointeeAccess access,
                                                 std::string_view name);
};

using KernelParameters = std::vector<KernelParameter>;

/// The types whose bytes serve where a kernel reads `type`.
[[nodiscard]] ScalarSet compatible_with(ScalarType type) noexcept;

/// What an image or its source declares of one kernel.
struct KernelDeclaration {
    /// From its C++ type.
    std::optional<KernelParameters> from_type{};
    /// From its `.param` list.
    std::optional<KernelParameters> from_ptx{};
    /// How many parameters its machine code has.
    std::optional<std::size_t> count{};
};

/// A module's kernels, by their names in the image.
struct KernelDeclarations {
    std::map<std::string, KernelDeclaration> by_symbol;
    /// They are all that the user wrote. The driver also lists those of a runtime that was linked
    /// in.
    bool is_complete = false;
};

struct KernelSignature {
    KernelParameters parameters{};
    /// Whether the driver or the PTX gave the count. Compilers of other languages make mangled
    /// names that list other parameters than the kernel has.
    bool is_counted = false;

    /// Joins what is known. A source that disagrees with a surer one is ignored.
    [[nodiscard]] static KernelSignature of(KernelDeclaration declared,
                                            const std::optional<std::vector<std::size_t>>& sizes);

    /// For one of `count` arguments, which need not have been checked.
    [[nodiscard]] PointeeAccess access(std::size_t index, std::size_t count) const noexcept {
        return count == parameters.size() ? parameters[index].access : PointeeAccess::unknown;
    }
};

/// Empty if it is not a mangled name, or is one that the C++ runtime cannot read.
[[nodiscard]] std::string demangle(const char* symbol);

/// Reads the list that ends a demangled name or function type: "void f<int>(int const*, float)".
[[nodiscard]] std::optional<KernelParameters> parse_parameters(std::string_view demangled);

/// Reads each `.entry`. One that it cannot read is left out, for the driver to judge.
[[nodiscard]] KernelDeclarations parse_entries(std::string_view ptx);

/// Counts the parameters of each kernel in a cubin. One that it cannot read is left out.
[[nodiscard]] KernelDeclarations count_parameters(std::span<const std::byte> cubin);

} // namespace ferrocu::detail
} // extern "C++"
