/// Arrays as text, for people and for files.
export module ferrocu.array:text;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" {
export namespace ferrocu {

struct FormatOptions {
    /// Elements in a line.
    std::size_t columns = 10;
    /// Whether each line starts with the index of its first element.
    bool indices = true;
};

} // namespace ferrocu

export namespace ferrocu::detail {

/// The shortest text that reads back to the same number, whatever the locale.
void write_number(std::string& text, float number);
void write_number(std::string& text, double number);
void write_number(std::string& text, long double number);
void write_number(std::string& text, long long number);
void write_number(std::string& text, unsigned long long number);

/// The element format that is used when none is given.
struct Shortest {
    template <class T>
        requires std::is_arithmetic_v<T>
    [[nodiscard]] std::string operator()(T number) const {
        std::string text;
        if constexpr (std::is_floating_point_v<T>) {
            write_number(text, number);
        } else {
            write_number(
                text,
                static_cast<std::conditional_t<std::is_signed_v<T>, long long, unsigned long long>>(
                    number));
        }
        return text;
    }
};

/// An array, with a function in place of its element type.
struct Printable {
    Region region;
    std::size_t element_size;
    std::function<std::string(std::size_t index, const std::byte* element)> print;
};

template <class M, class Format>
[[nodiscard]] Printable printable(M& memory, Format& format) {
    using T = ValueOf<M>;
    return {region_of(memory), sizeof(T), [&format](std::size_t index, const std::byte* element) {
                const T& value = *reinterpret_cast<const T*>(element);
                if constexpr (std::invocable<Format&, const T&>) {
                    return std::string(format(value));
                } else {
                    return std::string(format(index, value));
                }
            }};
}

/// With no stream, these are ordered like a blocking `copy`.
[[nodiscard]] Result<std::string> format_array(const Stream* stream, const Printable& array,
                                               const FormatOptions& options);
[[nodiscard]] Result<> save_array(const Stream* stream, const Printable& array,
                                  const std::string& path, std::size_t columns);

/// Gives the text of an element of `M`, from the element or from its index and the element.
template <class Format, class M>
concept ElementFormat = requires(Format format, const ValueOf<M>& value) {
    std::string(format(value));
} || requires(Format format, std::size_t index, const ValueOf<M>& value) {
    std::string(format(index, value));
};

} // namespace ferrocu::detail

export namespace ferrocu {

/// The elements after the stream's work, right-aligned in columns. Numbers need no `format`.
///
/// Errors: `invalid_argument` for no columns; `other` if `format` throws; those of `download`.
///
///     std::cout << FERROCU_TRY(ferrocu::format_columns(stream, keys, {.columns = 4}));
template <Memory M, detail::ElementFormat<M> Format = detail::Shortest>
[[nodiscard]] Result<std::string> format_columns(const Stream& stream, M&& memory,
                                                 const FormatOptions& options = {},
                                                 Format format = {}) {
    return detail::format_array(&stream, detail::printable(memory, format), options);
}

/// The same, ordered like a blocking `copy`. A host range needs no GPU.
template <Memory M, detail::ElementFormat<M> Format = detail::Shortest>
[[nodiscard]] Result<std::string> format_columns(M&& memory, const FormatOptions& options = {},
                                                 Format format = {}) {
    return detail::format_array(nullptr, detail::printable(memory, format), options);
}

/// Writes the elements after the stream's work to a file, `columns` in a line with a space
/// between. Numbers read back exactly, and the locale plays no part.
///
/// An old file changes only once the whole text is ready, and keeps its owner, permissions and
/// extended attributes. Links are followed. A device, a pipe or `/dev/stdout` is simply written to.
///
/// Errors: `io`, with the system's reason, and those of `format_columns`.
template <Memory M, detail::ElementFormat<M> Format = detail::Shortest>
[[nodiscard]] Result<> save_text(const Stream& stream, M&& memory, const std::string& path,
                                 std::size_t columns = 1, Format format = {}) {
    return detail::save_array(&stream, detail::printable(memory, format), path, columns);
}

/// The same, ordered like a blocking `copy`. A host range needs no GPU.
template <Memory M, detail::ElementFormat<M> Format = detail::Shortest>
[[nodiscard]] Result<> save_text(M&& memory, const std::string& path, std::size_t columns = 1,
                                 Format format = {}) {
    return detail::save_array(nullptr, detail::printable(memory, format), path, columns);
}

} // namespace ferrocu
} // extern "C++"
