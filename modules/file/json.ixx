/// JSON, through nlohmann-json, which only json.cpp includes.
export module ferrocu.file.json;

export import ferrocu.support;
export import ferrocu.error;

extern "C++" {
export namespace ferrocu::detail {

/// A safetensors header has three levels, and the indexes of real models up to five.
inline constexpr std::size_t deepest_json = 32;

struct JsonValue {
    /// `count` is a whole number that is not negative; `other` is any other number, or a boolean.
    enum class Kind { object, array, string, count, null, other };

    Kind kind;
    /// The keys that lead to it, with an empty one for each array.
    std::span<const std::string> path;
    /// A string, or how an `other` is written.
    std::string_view text{};
    std::uint64_t count = 0;
};

/// Visits each value, a container before its contents, until a visit fails. No tree is built, so a
/// wrong text is refused as soon as that shows. `start` is where the text is in its
/// file, and `what` its name, for the error.
[[nodiscard]] Result<> walk_json(std::string_view text, std::size_t start, const char* what,
                                 FunctionRef<Result<>(const JsonValue&)> visit);

/// With its quotes. No value unless it is UTF-8.
[[nodiscard]] std::optional<std::string> json_string(const std::string& text);

} // namespace ferrocu::detail
} // extern "C++"
