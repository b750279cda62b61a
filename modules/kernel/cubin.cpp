// How many parameters a cubin's kernels have. Each has a section of attributes, which cuobjdump
// -elf prints.
#include <elf.h>

import ferrocu.kernel.signature;

namespace ferrocu::detail {
namespace {

struct AttributeHeader {
    std::uint8_t format;
    std::uint8_t id;
    /// The value, or the length of the one that follows.
    std::uint16_t value;
};

constexpr std::uint8_t format_with_length = 4;
/// EIATTR_KPARAM_INFO and its second version, of which each parameter has one.
constexpr std::array<std::uint8_t, 2> parameter_attributes{0x17, 0x45};
/// EIATTR_CBANK_PARAM_SIZE, which a kernel has unless it takes nothing.
constexpr std::uint8_t parameter_bytes_attribute = 0x19;

std::string_view bytes_from(std::string_view bytes, std::uint64_t offset) noexcept {
    return bytes.substr(std::min<std::uint64_t>(offset, bytes.size()));
}

/// What lies beyond the end reads as zeros.
template <class T>
T read_padded(std::string_view bytes, std::uint64_t offset = 0) noexcept {
    std::array<char, sizeof(T)> value{};
    bytes_from(bytes, offset).copy(value.data(), value.size());
    return std::bit_cast<T>(value);
}

std::optional<std::size_t> count_in(std::string_view attributes) noexcept {
    std::size_t count = 0;
    bool takes_bytes = false;
    while (!attributes.empty()) {
        const auto header = read_padded<AttributeHeader>(attributes);
        const std::size_t size =
            sizeof header + (header.format == format_with_length ? header.value : 0);
        if (header.format > format_with_length || size > attributes.size()) {
            return std::nullopt;
        }
        count +=
            header.id == parameter_attributes[0] || header.id == parameter_attributes[1] ? 1 : 0;
        takes_bytes |= header.id == parameter_bytes_attribute && header.value != 0;
        attributes.remove_prefix(size);
    }
    // A later compiler may describe parameters in another way.
    return takes_bytes == (count != 0) ? std::optional(count) : std::nullopt;
}

} // namespace

KernelDeclarations count_parameters(std::span<const std::byte> cubin) {
    constexpr std::string_view prefix = ".nv.info.";
    const std::string_view bytes(reinterpret_cast<const char*>(cubin.data()), cubin.size());
    const auto header = read_padded<Elf64_Ehdr>(bytes);
    const auto section_at = [&](std::size_t index) {
        return read_padded<Elf64_Shdr>(bytes_from(bytes, header.e_shoff),
                                       index * sizeof(Elf64_Shdr));
    };
    const std::string_view names = bytes_from(bytes, section_at(header.e_shstrndx).sh_offset);
    KernelDeclarations declarations;
    const std::size_t present = bytes_from(bytes, header.e_shoff).size() / sizeof(Elf64_Shdr);
    for (std::size_t i = 0; i < std::min<std::size_t>(header.e_shnum, present); ++i) {
        const Elf64_Shdr section = section_at(i);
        std::string_view name = bytes_from(names, section.sh_name);
        if (name.starts_with(prefix)) {
            name.remove_prefix(prefix.size());
            declarations.by_symbol[std::string(name.substr(0, name.find('\0')))].count =
                count_in(bytes_from(bytes, section.sh_offset).substr(0, section.sh_size));
        }
    }
    return declarations;
}

} // namespace ferrocu::detail
