import ferrocu.kernel.tokens;

namespace ferrocu::detail {
namespace {

bool is_in_word(char c) noexcept {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '$';
}

/// A literal ends with its line at the latest, so a stray quote hides no more than that.
std::size_t literal_length(std::string_view text) noexcept {
    std::size_t at = 1;
    while (at < text.size() && text[at] != text[0] && text[at] != '\n') {
        at += text[at] == '\\' ? 2 : 1;
    }
    return std::min(at + 1, text.size());
}

} // namespace

std::string_view skip_comments(std::string_view text) noexcept {
    for (;;) {
        text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n\f"), text.size()));
        if (!text.starts_with("//") && !text.starts_with("/*")) {
            return text;
        }
        const bool is_line = text[1] == '/';
        const std::size_t at = is_line ? text.find_first_of("\r\n") : text.find("*/", 2);
        text.remove_prefix(at == std::string_view::npos ? text.size() : at + (is_line ? 1 : 2));
    }
}

std::string_view Tokens::next() noexcept {
    text_ = skip_comments(text_);
    if (text_.empty()) {
        return {};
    }
    std::size_t length = 1;
    if (text_[0] == '"' || text_[0] == '\'') {
        length = literal_length(text_);
    } else if (text_[0] == '.' || is_in_word(text_[0])) {
        while (length < text_.size() && is_in_word(text_[length])) {
            ++length;
        }
    }
    const std::string_view token = text_.substr(0, length);
    text_.remove_prefix(length);
    return token;
}

} // namespace ferrocu::detail
