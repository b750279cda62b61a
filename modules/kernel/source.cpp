#include <ferrocu/try.hpp>

import ferrocu.kernel.source;
import ferrocu.kernel.tokens;

namespace ferrocu::detail {
namespace {

bool is_outside_ascii(char c) noexcept {
    return static_cast<unsigned char>(c) >= 0x80;
}

/// Both compilers take a carriage return by itself for part of the line, and so of a comment.
void end_lines_with_newlines(std::span<char> text) noexcept {
    const std::string_view view(text.data(), text.size());
    for (auto at = view.find('\r'); at != std::string_view::npos; at = view.find('\r', at + 1)) {
        // A file that was converted twice has "\r\r\n".
        const std::string_view next = view.substr(at + 1, 1);
        text[at] = next == "\n" || next == "\r" ? '\r' : '\n';
    }
}

} // namespace

std::string_view trim(std::string_view text) noexcept {
    for (std::size_t before = 0; before != text.size();) {
        before = text.size();
        for (const std::string_view blank :
             {" ", "\t", "\r", "\n", "\v", "\f", "\xc2\xa0", "\xef\xbb\xbf"}) {
            text.remove_prefix(text.starts_with(blank) ? blank.size() : 0);
            text.remove_suffix(text.ends_with(blank) ? blank.size() : 0);
        }
    }
    return text;
}

Result<> check_encoding(std::string_view text) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        return fail(ErrorKind::compilation, "read device code",
                    "the text is in UTF-16 or UTF-32; save it as UTF-8");
    }
    return {};
}

bool starts_as_ptx(std::string_view text) noexcept {
    for (std::size_t before = 0; before != text.size();) {
        before = text.size();
        text = skip_comments(trim(text));
    }
    return text.starts_with(".version");
}

Result<> clean_ptx(std::span<char> ptx) {
    // The driver reads no further than a NUL.
    ptx = ptx.first(std::min(std::string_view(ptx.data(), ptx.size()).find('\0'), ptx.size()));
    const std::string_view text(ptx.data(), ptx.size());
    end_lines_with_newlines(ptx);
    if (std::none_of(text.begin(), text.end(), is_outside_ascii)) {
        return {};
    }
    for (const std::string_view blank : {byte_order_mark, std::string_view("\xc2\xa0")}) {
        for (auto at = text.find(blank); at != std::string_view::npos; at = text.find(blank, at)) {
            std::fill(&ptx[at], &ptx[at] + blank.size(), ' ');
        }
    }
    Tokens tokens(text);
    for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
        if (is_outside_ascii(token[0])) {
            const auto line =
                std::count_if(&text.front(), &token.front(), [](char c) { return c == '\n'; });
            return fail(ErrorKind::compilation, "load device code",
                        concat("line ", line + 1,
                               " of the PTX has a character outside ASCII that is in no comment"));
        }
    }
    std::replace_if(ptx.begin(), ptx.end(), is_outside_ascii, '?');
    return {};
}

Result<std::string> clean_source(std::string_view source) {
    FERROCU_TRY(check_encoding(source));
    std::string text(source.substr(0, source.find('\0')));
    end_lines_with_newlines(text);
    // Files that were joined have a mark at the start of each.
    for (auto at = text.find(byte_order_mark); at != std::string::npos;
         at = text.find(byte_order_mark, at)) {
        if (at == 0 || text[at - 1] == '\n') {
            text.erase(at, byte_order_mark.size());
        } else {
            ++at;
        }
    }
    return text;
}

} // namespace ferrocu::detail
