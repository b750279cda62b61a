#include <dlfcn.h>
#include <elf.h>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

/// How the header of a fatbin's member begins.
struct MemberHeader {
    std::uint16_t kind = 0;
    std::uint16_t version = 0x101;
    std::uint32_t header_size = sizeof(MemberHeader);
    std::uint64_t padded_size = 0;
    std::uint32_t compressed_size = 0;
    /// Where PTX's header says which options it is compiled with.
    std::uint32_t options = 0;
    std::uint16_t minor = 0;
    std::uint16_t major = 0;
    std::uint32_t architecture = 0;
    std::uint64_t name = 0;
    std::uint64_t flags = 0;
    std::uint64_t reserved = 0;
    std::uint64_t plain_size = 0;
};

constexpr std::uint64_t linux_64_flags = 0x11;
constexpr std::uint64_t lz4_flag = 0x2000;
constexpr std::uint64_t zstd_flag = 0x8000;
/// For a target such as sm_90a, and such as sm_100f.
constexpr std::uint64_t specific_flag = 0x100000;
constexpr std::uint64_t family_flag = 0x200000;

/// Reading more would add seconds to a load that needs only the machine code.
constexpr std::size_t longest_member = 256 * mib;

/// Nearly every system has both libraries.
template <class Function>
Function* find_decompressor(const char* library, const char* name) noexcept {
    void* loaded = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    return loaded != nullptr ? reinterpret_cast<Function*>(dlsym(loaded, name)) : nullptr;
}

bool decompress(std::uint64_t flags, std::string_view from, std::string& to) noexcept {
    if ((flags & zstd_flag) != 0) {
        using Zstd = std::size_t(void*, std::size_t, const void*, std::size_t);
        static auto* const zstd = find_decompressor<Zstd>("libzstd.so.1", "ZSTD_decompress");
        return zstd != nullptr && zstd(to.data(), to.size(), from.data(), from.size()) == to.size();
    }
    using Lz4 = int(const char*, char*, int, int);
    static auto* const lz4 = find_decompressor<Lz4>("liblz4.so.1", "LZ4_decompress_safe");
    const int wanted = static_cast<int>(to.size());
    return lz4 != nullptr &&
           lz4(from.data(), to.data(), static_cast<int>(from.size()), wanted) == wanted;
}

template <class Value>
void append_bytes(std::string& bytes, const Value& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// The number after the first of these words, and then what follows it.
std::uint32_t number_after(std::string_view& text, std::string_view words) {
    text.remove_prefix(
        std::min(std::min(text.find(words), text.size()) + words.size(), text.size()));
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
    text.remove_prefix(digits.size());
    return static_cast<std::uint32_t>(parse_number(digits).value_or(0));
}

} // namespace

std::vector<FatbinMember> fatbin_members(std::string_view fatbin) {
    std::vector<FatbinMember> members;
    FatbinHeader header{};
    fatbin.copy(reinterpret_cast<char*>(&header), sizeof header);
    std::string_view rest =
        fatbin.substr(std::min<std::size_t>(header.header_size, fatbin.size()), header.size);
    for (MemberHeader member; rest.size() >= sizeof member;) {
        rest.copy(reinterpret_cast<char*>(&member), sizeof member);
        if (member.header_size < sizeof member || member.header_size > rest.size()) {
            break;
        }
        const std::string_view padded = rest.substr(member.header_size, member.padded_size);
        const bool is_compressed = (member.flags & (lz4_flag | zstd_flag)) != 0;
        members.push_back({member.kind, member.architecture, member.flags,
                           is_compressed ? padded.substr(0, member.compressed_size) : padded,
                           is_compressed ? member.plain_size : padded.size()});
        rest.remove_prefix(member.header_size + padded.size());
    }
    return members;
}

std::optional<std::string> unpack(const FatbinMember& member) {
    if (std::max<std::uint64_t>(member.plain_size, member.payload.size()) > longest_member) {
        return std::nullopt;
    }
    if ((member.flags & (lz4_flag | zstd_flag)) == 0) {
        return std::string(member.payload);
    }
    std::string plain(member.plain_size, '\0');
    return decompress(member.flags, member.payload, plain) ? std::optional(std::move(plain))
                                                           : std::nullopt;
}

std::string pack_fatbin(std::string_view cubin, std::span<const std::string> ptx) {
    std::string_view rest = ptx.front();
    MemberHeader text{.kind = FatbinMember::ptx};
    text.major = static_cast<std::uint16_t>(number_after(rest, "\n.version "));
    text.minor = static_cast<std::uint16_t>(number_after(rest, "."));
    text.architecture = number_after(rest, ".target sm_");
    text.flags = linux_64_flags | (rest.starts_with('a')   ? specific_flag
                                   : rest.starts_with('f') ? family_flag
                                                           : 0);

    MemberHeader code = text;
    code.kind = FatbinMember::cubin;
    code.major = 1;
    code.minor = static_cast<std::uint8_t>(cubin.at(EI_ABIVERSION));
    code.padded_size = round_up(cubin.size(), 8);

    // The options are an offset and a length, here of an empty text.
    constexpr std::array<std::uint32_t, 4> no_options{sizeof text + 8};
    text.options = sizeof text;
    text.header_size += sizeof no_options;

    std::string members;
    append_bytes(members, code);
    members.append(cubin).append(code.padded_size - cubin.size(), '\0');
    for (const std::string& file : ptx) {
        text.padded_size = round_up(file.size() + 1, 8);
        append_bytes(members, text);
        append_bytes(members, no_options);
        members.append(file).append(text.padded_size - file.size(), '\0');
    }

    FatbinHeader header{0, 1, sizeof header, members.size()};
    fatbin_magic.copy(reinterpret_cast<char*>(&header.magic), sizeof header.magic);
    std::string bytes;
    append_bytes(bytes, header);
    return bytes + members;
}

} // namespace ferrocu::detail
