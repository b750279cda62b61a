import ferrocu.support;

namespace ferrocu::detail {
namespace {

template <class... Arguments>
std::string digits(Arguments... arguments) {
    std::array<char, 32> buffer{};
    return {buffer.data(),
            std::to_chars(buffer.data(), buffer.data() + buffer.size(), arguments...).ptr};
}

/// In UTF-8: the no-break, thin and narrow no-break spaces, which also group digits.
constexpr std::array<std::string_view, 3> wide_spaces{"\xC2\xA0", "\xE2\x80\x89", "\xE2\x80\xAF"};

/// In UTF-8: the byte order mark, the zero-width space and curly quotes.
constexpr std::array<std::string_view, 6> wide_padding{
    "\xEF\xBB\xBF", "\xE2\x80\x8B", "\xE2\x80\x98", "\xE2\x80\x99", "\xE2\x80\x9C", "\xE2\x80\x9D"};

/// Takes out the separators of "1,048,576" or "1_048_576", and makes the comma of "1,5" a point.
std::string without_grouping(std::string number, bool has_unit) {
    const std::size_t mark = number.find_last_of(".,");
    const bool has_decimal_comma = mark != std::string::npos && number[mark] == ',' &&
                                   number.find(',') == mark &&
                                   (number.size() - mark != 4 || number.starts_with("0,") ||
                                    mark == 0 || (has_unit && mark > 3));
    if (has_decimal_comma) {
        number[mark] = '.';
    }
    const std::size_t whole = std::min(number.rfind('.'), number.size());
    const std::string_view separators = has_decimal_comma ? "._' " : ",_' ";
    for (std::size_t end = whole;
         end > 4 && separators.find(number[end - 4]) != std::string_view::npos; end -= 4) {
        number.erase(end - 4, 1);
    }
    return number;
}

/// The bytes of the first character, or 0 if that is not UTF-8 or would do more than show itself.
std::size_t printable_length(std::string_view text) noexcept {
    const auto lead = static_cast<unsigned char>(text.front());
    if (lead < 0x80) {
        return lead >= ' ' && lead != 0x7F ? 1 : 0;
    }
    const std::size_t length = lead >= 0xF8 ? 0 : lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || length == 0 || length > text.size()) {
        return 0;
    }
    std::uint32_t code = lead & (0x7FU >> length);
    for (const char next : text.substr(1, length - 1)) {
        if ((static_cast<unsigned char>(next) & 0xC0U) != 0x80U) {
            return 0;
        }
        code = code << 6U | (static_cast<unsigned char>(next) & 0x3FU);
    }
    // Below these lie the overlong forms, and the C1 controls.
    constexpr std::array<std::uint32_t, 5> least{0, 0, 0xA0, 0x800, 0x10000};
    const auto is_in = [&](std::uint32_t low, std::uint32_t high) {
        return low <= code && code <= high;
    };
    const bool breaks_or_reorders = is_in(0x2028, 0x202E) || is_in(0x2066, 0x2069);
    return is_in(least[length], 0x10FFFF) && !is_in(0xD800, 0xDFFF) && !breaks_or_reorders ? length
                                                                                           : 0;
}

std::optional<double> unit_value(std::string_view unit) {
    if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") {
        return 1;
    }
    const std::size_t power = std::string_view("kmgt").find(unit.front());
    unit.remove_prefix(1);
    if (power == std::string_view::npos ||
        !(unit.empty() || unit == "i" || unit == "ib" || unit == "b")) {
        return std::nullopt;
    }
    return std::pow(unit == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
}

} // namespace

void append(std::string& text, std::string_view piece) {
    text += piece;
}

void append(std::string& text, long long number) {
    text += digits(number);
}

void append(std::string& text, unsigned long long number) {
    text += digits(number);
}

std::string format_size(std::size_t bytes) {
    constexpr std::array units{" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
    auto value = static_cast<double>(bytes);
    std::size_t unit = 0;
    // Anything above this would be rounded to "1024.0".
    for (; value >= 1023.95; ++unit) {
        value /= 1024;
    }
    return digits(value, std::chars_format::fixed, value == std::floor(value) ? 0 : 1) +
           units.at(unit);
}

std::string format_version(int version) {
    return concat(version / 1000, ".", version % 1000 / 10);
}

std::string format_address(std::uint64_t address) {
    return "0x" + digits(address, 16);
}

std::string escape(std::string_view text, std::size_t longest) {
    std::string shown;
    while (!text.empty()) {
        const std::size_t length = printable_length(text);
        const auto byte = static_cast<unsigned char>(text.front());
        const std::string piece = length != 0
                                      ? std::string(text.substr(0, length))
                                      : concat(byte < 16 ? "\\x0" : "\\x", digits(byte, 16));
        if (piece.size() > longest - shown.size()) {
            return shown + "...";
        }
        shown += piece;
        text.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return shown;
}

std::string quote(std::string_view text, std::size_t longest) {
    // With room for a whole character at the limit.
    std::string line(text.substr(0, longest + 4));
    std::replace_if(
        line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
    return concat("\"", escape(line, longest), "\"");
}

std::string_view without_padding(std::string_view text) noexcept {
    constexpr std::string_view padding = " \t\r\n\v\f\"'";
    const auto strip = [&](std::string_view piece) {
        text.remove_prefix(text.starts_with(piece) ? piece.size() : 0);
        text.remove_suffix(text.ends_with(piece) ? piece.size() : 0);
    };
    for (std::size_t before = 0; text.size() != before;) {
        before = text.size();
        text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
        text = text.substr(0, text.find_last_not_of(padding) + 1);
        std::for_each(wide_spaces.begin(), wide_spaces.end(), strip);
        std::for_each(wide_padding.begin(), wide_padding.end(), strip);
    }
    return text;
}

std::string normalise(std::string_view text) {
    std::string result(without_padding(text));
    for (char& c : result) {
        // Not std::tolower: the locale must not change what a name means.
        c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
    return result;
}

std::optional<std::uint64_t> parse_number(std::string_view text, int base) {
    std::uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(end - text.size(), end, value, base);
    return error == std::errc{} && stop == end && text.size() <= longest_input
               ? std::optional(value)
               : std::nullopt;
}

tl::expected<std::size_t, std::string> parse_size(std::string_view text) {
    const auto refuse = [](std::string cause) { return tl::unexpected(std::move(cause)); };
    if (text.size() > longest_input) {
        return refuse(concat("it is longer than ", longest_input, " characters"));
    }
    std::string normalised = normalise(text);
    for (const std::string_view space : wide_spaces) {
        for (std::size_t at = 0; (at = normalised.find(space)) != std::string::npos;) {
            normalised.replace(at, space.size(), 1, ' ');
        }
    }
    normalised.erase(0, normalised.starts_with('+') ? 1 : 0);
    if (normalised.starts_with("0x")) {
        const auto bytes = parse_number(normalised.substr(2), 16);
        normalised = bytes ? digits(*bytes) : "";
    }
    const std::size_t split = normalised.find_last_of("0123456789.") + 1;
    const auto unit = unit_value(normalise(normalised.substr(split)));
    const std::string number = without_grouping(normalised.substr(0, split), unit.value_or(1) != 1);

    double value = 0;
    const auto [stop, error] = std::from_chars(number.data(), number.data() + number.size(), value);
    if (!unit || error != std::errc{} || stop != number.data() + number.size() ||
        !std::isfinite(value) || number.front() == '-') {
        return refuse("write a number of bytes, or one with a unit, such as 512K, 64 MiB or 1.5GB");
    }
    // Bytes are whole, so with no larger unit such a comma can only group.
    if (const std::size_t comma = normalised.find_first_not_of("0123456789");
        *unit != 1 && comma + 4 == split && normalised[comma] == ',' &&
        number.find('.') == std::string::npos) {
        return refuse(concat("its comma could mark thousands or decimals: write ", number, " or ",
                             number.substr(0, comma), ".", number.substr(comma)));
    }
    // Up to here a double holds every whole number.
    if (value * *unit > 0x1p53) {
        return refuse("it is more than 8 PiB");
    }
    if (*unit == 1 && value != std::floor(value)) {
        return refuse("it is not a whole number of bytes");
    }
    return static_cast<std::size_t>(std::llround(value * *unit));
}

std::string setting(const char* name) {
    return normalise(path_setting(name));
}

std::string path_setting(const char* name) {
    const char* value = std::getenv(name);
    return std::string(without_padding(value != nullptr ? value : ""));
}

std::optional<bool> parse_switch(std::string_view text) {
    if (text == "on" || text == "yes" || text == "true" || text == "1") {
        return true;
    }
    if (text == "off" || text == "no" || text == "false" || text == "0") {
        return false;
    }
    return std::nullopt;
}

} // namespace ferrocu::detail
