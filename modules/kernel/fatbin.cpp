// The members of a fatbin, which nvcc may have compressed.
#include <dlfcn.h>

import ferrocu.kernel.image;

namespace ferrocu::detail {
namespace {

/// How the header of a fatbin's member begins.
struct FatbinMember {
    std::uint16_t kind;
    std::uint16_t version;
    std::uint32_t header_size;
    std::uint64_t padded_size;
    std::uint32_t compressed_size;
    std::array<std::uint32_t, 2> unused;
    std::uint32_t architecture;
    std::uint64_t name;
    std::uint64_t flags;
    std::uint64_t reserved;
    std::uint64_t plain_size;
};

constexpr std::uint16_t ptx_member = 1;
constexpr std::uint16_t cubin_member = 2;
constexpr std::uint64_t lz4_flag = 0x2000;
constexpr std::uint64_t zstd_flag = 0x8000;

/// Reading more would add seconds to a load that needs only the machine code.
constexpr std::size_t longest_member = 256 * mib;

/// Nearly every system has both libraries. Without them, only the types that PTX tells are lost.
template <class Function>
Function* find_decompressor(const char* library, const char* name) noexcept {
    void* loaded = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    return loaded != nullptr ? reinterpret_cast<Function*>(dlsym(loaded, name)) : nullptr;
}

bool decompress(std::uint64_t flags, std::string_view from, const Image& to) noexcept {
    const std::size_t size = to.bytes().size();
    if ((flags & zstd_flag) != 0) {
        using Zstd = std::size_t(void*, std::size_t, const void*, std::size_t);
        static auto* const zstd = find_decompressor<Zstd>("libzstd.so.1", "ZSTD_decompress");
        return zstd != nullptr && zstd(to.data(), size, from.data(), from.size()) == size;
    }
    using Lz4 = int(const char*, char*, int, int);
    static auto* const lz4 = find_decompressor<Lz4>("liblz4.so.1", "LZ4_decompress_safe");
    const int wanted = static_cast<int>(size);
    return lz4 != nullptr &&
           lz4(from.data(), to.data(), static_cast<int>(from.size()), wanted) == wanted;
}

std::optional<Image> unpack(const FatbinMember& member, std::string_view payload) {
    const bool is_compressed = (member.flags & (lz4_flag | zstd_flag)) != 0;
    const std::size_t size = is_compressed ? member.plain_size : payload.size();
    if (std::max(size, payload.size()) > longest_member) {
        return std::nullopt;
    }
    auto text = Image::allocate(size);
    if (!text) {
        return std::nullopt;
    }
    if (!is_compressed) {
        payload.copy(text->data(), size);
    } else if (!decompress(member.flags, payload.substr(0, member.compressed_size), *text)) {
        return std::nullopt;
    }
    return std::move(*text);
}

} // namespace

std::optional<Image> newest_in_fatbin(std::span<const std::byte> bytes, ImageFormat format) {
    const std::uint16_t kind = format == ImageFormat::ptx ? ptx_member : cubin_member;
    FatbinHeader header{};
    if (bytes.size() < sizeof header) {
        return std::nullopt;
    }
    std::memcpy(&header, bytes.data(), sizeof header);
    std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    rest = rest.substr(std::min<std::size_t>(header.header_size, rest.size()), header.size);

    FatbinMember newest{};
    std::string_view newest_payload;
    for (FatbinMember member{}; rest.size() >= sizeof member;) {
        std::memcpy(&member, rest.data(), sizeof member);
        if (member.header_size < sizeof member || member.header_size > rest.size()) {
            break;
        }
        const std::string_view payload = rest.substr(member.header_size, member.padded_size);
        if (member.kind == kind && member.architecture >= newest.architecture) {
            newest = member;
            newest_payload = payload;
        }
        rest.remove_prefix(member.header_size + payload.size());
    }
    return newest_payload.empty() ? std::nullopt : unpack(newest, newest_payload);
}

} // namespace ferrocu::detail
