/// Text for messages, text that people type, and sizes.
export module ferrocu.support:text;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

/// Typed text longer than this is refused.
inline constexpr std::size_t longest_input = 256;

void append(std::string& text, std::string_view piece);
void append(std::string& text, long long number);
void append(std::string& text, unsigned long long number);

/// Joins strings and integers.
template <class... Pieces>
[[nodiscard]] std::string concat(const Pieces&... pieces) {
    std::string text;
    (append(text, static_cast<std::conditional_t<
                      std::is_integral_v<Pieces>,
                      std::conditional_t<std::is_signed_v<Pieces>, long long, unsigned long long>,
                      std::string_view>>(pieces)),
     ...);
    return text;
}

/// "512 B", "96 GiB", "78.6 GiB".
[[nodiscard]] std::string format_size(std::size_t bytes);

/// "12.4" for 12040.
[[nodiscard]] std::string format_version(int version);

/// "0x7f3a00000000".
[[nodiscard]] std::string format_address(std::uint64_t address);

/// Text that a terminal only shows. Each byte of a control character, of a mark that reorders text
/// or of what is not UTF-8 becomes "\x1b" or the like. It ends in "..." where `longest` bytes would
/// be passed.
[[nodiscard]] std::string escape(std::string_view text,
                                 std::size_t longest = std::string_view::npos);

/// Typed text for a message: escaped, in quotes, on one line, and cut if it is very long.
[[nodiscard]] std::string quote(std::string_view text, std::size_t longest = longest_input);

/// The same for a path, which is cut only where the system would refuse it.
[[nodiscard]] inline std::string quote_path(std::string_view path) {
    return quote(path, 4096);
}

/// Without the white space, quotes and byte order mark that an editor or an env file leaves around
/// it.
[[nodiscard]] std::string_view without_padding(std::string_view text) noexcept;

/// The same, in lower case.
[[nodiscard]] std::string normalise(std::string_view text);

/// The number that makes up the whole of `text`.
[[nodiscard]] std::optional<std::uint64_t> parse_number(std::string_view text, int base = 10);

/// Reads "4096", "64k", "1.5 GiB" or "2GB". K, M, G and T, alone or with "i", are powers of 1024;
/// with "B" alone they are powers of 1000. A decimal comma is read as a point, unless it could as
/// well group thousands. The error says what is wrong with the text.
[[nodiscard]] tl::expected<std::size_t, std::string> parse_size(std::string_view text);

/// The normalised value of an environment variable; empty if it is not set.
[[nodiscard]] std::string setting(const char* name);

/// The same for a path, which keeps its case.
[[nodiscard]] std::string path_setting(const char* name);

/// Reads on/off, yes/no, true/false or 1/0 from normalised text.
[[nodiscard]] std::optional<bool> parse_switch(std::string_view text);

[[nodiscard]] constexpr std::size_t divide_up(std::size_t value, std::size_t step) noexcept {
    return value / step + (value % step != 0 ? 1 : 0);
}

[[nodiscard]] constexpr std::size_t round_up(std::size_t value, std::size_t step) noexcept {
    return divide_up(value, step) * step;
}

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t gib = 1024 * mib;

} // namespace ferrocu::detail
} // extern "C++"
