#include <ferrocu/try.hpp>

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <new>

import ferrocu.kernel.image;
import ferrocu.kernel.source;
import ferrocu.kernel;

namespace ferrocu::detail {
namespace {

constexpr std::string_view tile_ir_magic = "\x7fTileIR";

/// What is mistaken for code that the driver loads, by how it starts.
constexpr std::pair<std::string_view, std::string_view> other_formats[] = {
    {"\xed\x43\x4e\x7f", "it is OptiX IR or LTO IR, which is for OptiX or nvJitLink to load"},
    {"BC\xc0\xde", "it is LLVM bitcode, which libNVVM must first compile to PTX"},
    {"\xb1\x43\x62\x46", "it is nvcc's wrapper round a fatbin; pass the fatbin that it points to"},
    {"!<arch>\n", "it is a static library, which nvlink must first link into a cubin"}};

tl::unexpected<CudaError> bad_image(std::string_view cause) {
    return fail(ErrorKind::compilation, "load device code", cause);
}

/// Reads an image without trusting its offsets.
struct Reader {
    std::span<const std::byte> bytes;
    std::string_view format;

    tl::unexpected<CudaError> damaged() const {
        return bad_image(
            concat("the ", format, " of ", bytes.size(), " bytes is cut short or damaged"));
    }

    Result<Reader> part(std::uint64_t offset, std::uint64_t size) const {
        if (offset > bytes.size() || size > bytes.size() - offset) {
            return damaged();
        }
        return Reader{bytes.subspan(offset, size), format};
    }

    template <class T>
    Result<T> read(std::uint64_t offset) const {
        T value;
        std::memcpy(&value, FERROCU_TRY(part(offset, sizeof value)).bytes.data(), sizeof value);
        return value;
    }
};

Result<> check_sections(const Reader& image, const Elf64_Ehdr& header) {
    // A count too large for the header is in the first section.
    const std::uint64_t count = header.e_shnum != 0
                                    ? header.e_shnum
                                    : FERROCU_TRY(image.read<Elf64_Shdr>(header.e_shoff)).sh_size;
    if (header.e_shentsize != sizeof(Elf64_Shdr) ||
        (header.e_shstrndx >= count && header.e_shstrndx != SHN_XINDEX)) {
        return image.damaged();
    }
    for (std::uint64_t i = 0; i < count; ++i) {
        const auto section =
            FERROCU_TRY(image.read<Elf64_Shdr>(header.e_shoff + i * sizeof(Elf64_Shdr)));
        // NVIDIA has section types of its own for variables that take no room in the file.
        const bool is_absent =
            section.sh_type == SHT_NOBITS || section.sh_type == SHT_NULL ||
            (section.sh_type >= SHT_LOPROC && (section.sh_flags & SHF_WRITE) != 0);
        if (!is_absent) {
            FERROCU_TRY(image.part(section.sh_offset, section.sh_size));
        }
    }
    return {};
}

Result<ImageFormat> check_cubin(const Reader& image) {
    const auto header = FERROCU_TRY(image.read<Elf64_Ehdr>(0));
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA) {
        return bad_image("it is an ELF file, but not a 64-bit cubin");
    }
    FERROCU_TRY(check_sections(image, header));
    for (std::uint64_t i = 0; i < header.e_phnum; ++i) {
        const auto segment =
            FERROCU_TRY(image.read<Elf64_Phdr>(header.e_phoff + i * header.e_phentsize));
        FERROCU_TRY(image.part(segment.p_offset, segment.p_filesz));
    }
    return ImageFormat::cubin;
}

Result<ImageFormat> check_fatbin(const Reader& image) {
    struct Member {
        std::uint32_t kind;
        std::uint32_t header_size;
        std::uint64_t size;
    };
    const auto header = FERROCU_TRY(image.read<FatbinHeader>(0));
    FERROCU_TRY(image.part(header.header_size, header.size));
    if (header.header_size < sizeof header || header.size == 0) {
        return image.damaged();
    }
    for (std::uint64_t at = header.header_size; at < header.header_size + header.size;) {
        const auto member = FERROCU_TRY(image.read<Member>(at));
        if (member.header_size < sizeof member) {
            return image.damaged();
        }
        at += member.header_size;
        at += FERROCU_TRY(image.part(at, member.size)).bytes.size();
    }
    return ImageFormat::fatbin;
}

/// After the magic number and the version come sections, of which the last has the id 0.
Result<ImageFormat> check_tile_ir(const Reader& image) {
    std::uint64_t at = 12;
    const auto read_varint = [&]() -> Result<std::uint64_t> {
        std::uint64_t value = 0;
        for (unsigned shift = 0; shift < 49; shift += 7) {
            const auto byte = FERROCU_TRY(image.read<std::uint8_t>(at++));
            value |= std::uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) {
                return value;
            }
        }
        return image.damaged();
    };
    for (;;) {
        const auto id = FERROCU_TRY(image.read<std::uint8_t>(at++));
        if (id == 0) {
            return ImageFormat::tile_ir;
        }
        const std::uint64_t size = FERROCU_TRY(read_varint());
        const std::uint64_t alignment = id >= 0x80 ? FERROCU_TRY(read_varint()) : 1;
        at = round_up(at, std::max<std::uint64_t>(alignment, 1)) + size;
    }
}

} // namespace

bool is_binary_image(std::string_view bytes) noexcept {
    return bytes.starts_with(ELFMAG) || bytes.starts_with(fatbin_magic) ||
           bytes.starts_with(tile_ir_magic);
}

Result<ImageFormat> inspect_image(std::span<const std::byte> bytes) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (text.starts_with(ELFMAG)) {
        return check_cubin({bytes, "cubin"});
    }
    if (text.starts_with(fatbin_magic)) {
        return check_fatbin({bytes, "fatbin"});
    }
    if (text.starts_with(tile_ir_magic)) {
        return check_tile_ir({bytes, "Tile IR"});
    }
    for (const auto& [magic, cause] : other_formats) {
        if (text.starts_with(magic)) {
            return bad_image(cause);
        }
    }
    FERROCU_TRY(check_encoding(text));
    if (starts_as_ptx(text)) {
        return ImageFormat::ptx;
    }
    if (text.find("__global__") != std::string_view::npos) {
        return bad_image("it is CUDA source, which needs Module::compile");
    }
    return bad_image(text.empty()
                         ? "the image is empty"
                         : concat("its ", text.size(), " bytes are not PTX, a cubin or a fatbin"));
}

std::optional<std::string> newest_in_fatbin(std::span<const std::byte> bytes, ImageFormat format) {
    const auto kind = format == ImageFormat::ptx ? FatbinMember::ptx : FatbinMember::cubin;
    std::optional<FatbinMember> newest;
    for (const FatbinMember& member :
         fatbin_members({reinterpret_cast<const char*>(bytes.data()), bytes.size()})) {
        if (member.kind == kind && (!newest || member.architecture >= newest->architecture)) {
            newest = member;
        }
    }
    try {
        return newest && !newest->payload.empty() ? unpack(*newest) : std::nullopt;
    } catch (const std::bad_alloc&) {
        // Only the checks that it would have allowed are lost.
        return std::nullopt;
    }
}

Result<Image> Image::allocate(std::size_t size) {
    Image image;
    image.data_.reset(new (std::nothrow) char[size + 1]);
    if (!image.data_) {
        return fail(ErrorKind::out_of_memory, "load device code",
                    concat("the host has no memory for ", format_size(size)));
    }
    image.data_[size] = '\0';
    image.size_ = size;
    return image;
}

Result<Image> Image::read(const std::string& path) {
    const auto failure = [&](std::string_view cause) {
        return fail(ErrorKind::io, "read " + quote(path), cause);
    };
    // Opening a pipe would otherwise wait for a writer.
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return failure(std::strerror(errno));
    }
    const auto closer = gsl::finally([&] { close(file); });
    struct stat status{};
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
        return failure("it is not an ordinary file");
    }
    auto image = FERROCU_TRY(allocate(static_cast<std::size_t>(status.st_size)));
    for (std::size_t done = 0; done < image.size_;) {
        const auto count = ::read(file, image.data() + done, image.size_ - done);
        if (count > 0) {
            done += static_cast<std::size_t>(count);
        } else if (count == 0 || errno != EINTR) {
            return failure(count == 0 ? "it shrank while it was read" : std::strerror(errno));
        }
    }
    return image;
}

} // namespace ferrocu::detail
