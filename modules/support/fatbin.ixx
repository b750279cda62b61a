/// The file format that holds device code for several architectures.
export module ferrocu.support:fatbin;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

inline constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";

struct FatbinHeader {
    std::uint32_t magic;
    std::uint16_t version;
    std::uint16_t header_size;
    /// Of its members.
    std::uint64_t size;
};

struct FatbinMember {
    enum Kind : std::uint16_t { ptx = 1, cubin = 2 };

    std::uint16_t kind;
    /// 90 for compute capability 9.0.
    std::uint32_t architecture;
    std::uint64_t flags;
    /// As it is stored, which may be compressed.
    std::string_view payload;
    std::uint64_t plain_size;
};

/// Those that come before any damage.
[[nodiscard]] std::vector<FatbinMember> fatbin_members(std::string_view fatbin);

/// No value if it is damaged, is over 256 MiB, or needs libzstd or liblz4 and the system lacks
/// that.
[[nodiscard]] std::optional<std::string> unpack(const FatbinMember& member);

/// A fatbin of a cubin and the files of PTX that it was made from, which have one target.
[[nodiscard]] std::string pack_fatbin(std::string_view cubin, std::span<const std::string> ptx);

} // namespace ferrocu::detail
} // extern "C++"
