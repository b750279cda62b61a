/// Turns PTX and CUDA C++ as editors save them into what the driver and NVRTC read.
export module ferrocu.kernel.source;

export import ferrocu.error;
export import ferrocu.support;
export import ferrocu.kernel;

extern "C++" {
export namespace ferrocu::detail {

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Without the white space and byte order marks around it. Quotes stay, as a flag may end in one.
[[nodiscard]] std::string_view trim(std::string_view text) noexcept;

/// Errors: `compilation` for UTF-16 and UTF-32.
[[nodiscard]] Result<> check_encoding(std::string_view text);

[[nodiscard]] bool starts_as_ptx(std::string_view text) noexcept;

/// The driver refuses a byte outside ASCII even in a comment, so this replaces those that mean
/// nothing. Errors: `compilation` for any other, with its line.
[[nodiscard]] Result<> clean_ptx(std::span<char> ptx);

/// The text up to any NUL, with no byte order mark. Errors: those of `check_encoding`.
[[nodiscard]] Result<std::string> clean_source(std::string_view source);

/// Adds the files that the source and the headers include from these folders to the headers,
/// cleaned and under their full paths, and makes each `#include` of one name it so. Says whether
/// any needed cleaning.
[[nodiscard]] Result<bool> read_includes(CompileOptions::Source& source,
                                         std::vector<CompileOptions::Source>& headers,
                                         const std::vector<std::string>& folders);

} // namespace ferrocu::detail
} // extern "C++"
