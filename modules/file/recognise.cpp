// Telling a file's format by its first bytes.
import ferrocu.file.header;

namespace ferrocu::detail {
namespace {

constexpr std::string_view json_spaces = " \t\r\n";

/// Without a byte order mark and white space before it.
std::string_view text_from(std::string_view start) noexcept {
    start.remove_prefix(start.starts_with("\xEF\xBB\xBF") ? 3 : 0);
    return start.substr(std::min(start.find_first_not_of(json_spaces), start.size()));
}

struct Signature {
    std::string_view start;
    const char* cause;
};

constexpr const char* is_utf16 = "it is UTF-16 text; an index must be saved as UTF-8";

/// What people have in place of the file that they meant.
constexpr auto other_formats = std::to_array<Signature>({
    {"version https://git-lfs",
     "it is a Git LFS pointer, and not the file itself; fetch that with `git lfs pull`"},
    {"GGUF", "it is a GGUF file, and not safetensors or .npy"},
    {"\x89HDF", "it is an HDF5 file, and not safetensors or .npy"},
    {"\x1F\x8B", "it is compressed with gzip; decompress it first"},
    {"\x28\xB5\x2F\xFD", "it is compressed with zstd; decompress it first"},
    {"<", "it is HTML or XML, such as a server's error page, and not the file itself"},
    {"\xFF\xFE", is_utf16},
    {"\xFE\xFF", is_utf16},
});

const char* zip_cause(std::string_view start) noexcept {
    // The first entry's name is at byte 30, and its length at 26.
    const std::string_view name =
        start.size() > 30 ? start.substr(30, static_cast<unsigned char>(start[26])) : "";
    if (name.ends_with(".npy")) {
        return "it is a .npz archive; unzip it, and load its .npy files";
    }
    return name.ends_with(".pkl") ? "it is a PyTorch checkpoint, a zipped pickle, which is never "
                                    "loaded since it can run code; convert it to safetensors"
                                  : "it is a zip archive, and not safetensors or .npy";
}

std::string unrecognised_cause(std::string_view start) {
    if (start.empty()) {
        return "it is empty";
    }
    if (start.starts_with("PK")) {
        return zip_cause(start);
    }
    const bool is_short = start.size() < recognised_bytes;
    if (!is_short && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
        return "it is a pickle, which is never loaded since it can run code; convert it to "
               "safetensors";
    }
    for (const auto& [signature, cause] : other_formats) {
        if (!is_short && text_from(start).starts_with(signature)) {
            return cause;
        }
    }
    if (is_short) {
        return concat("it is cut short: it ends at byte ", start.size(), ", before any header");
    }
    if (start.find_first_not_of('\0') == std::string_view::npos) {
        return "it starts with zeros, as an unfinished download can";
    }
    return concat("it is not safetensors, .npy or a model's index: it starts with \"",
                  escape(start, 64), "\"");
}

} // namespace

std::optional<Content> recognise(std::string_view start) noexcept {
    const bool is_whole = start.size() >= recognised_bytes;
    if (is_whole && start.starts_with(npy_magic)) {
        return Content::npy;
    }
    // Before the others, since a header's length can spell the start of any of them. Its high bytes
    // are zero, as those of no text are.
    const auto is_zero_from = [&](std::size_t at) {
        return start.find_first_not_of('\0', at) >= 8;
    };
    if (is_whole && (start[8] == '{' ? is_zero_from(6)
                                     : json_spaces.find(start[8]) != std::string_view::npos &&
                                           is_zero_from(4))) {
        return Content::safetensors;
    }
    const std::string_view text = text_from(start);
    const bool is_json = text.empty() ? is_whole : text.front() == '{';
    return is_json && start.find('\0') == std::string_view::npos ? std::optional(Content::index)
                                                                 : std::nullopt;
}

CudaError unrecognised(std::string_view start) {
    return {ErrorKind::io, "read", unrecognised_cause(start)};
}

} // namespace ferrocu::detail
