// Reads included files in NVRTC's place, since it refuses a byte order mark and misreads a lone CR.
#include <ferrocu/try.hpp>

import ferrocu.kernel.image;
import ferrocu.kernel.source;
import ferrocu.kernel.tokens;

namespace ferrocu::detail {
namespace {

/// The name in a line such as `#include <name>`, with its quotes or brackets. Empty for other
/// lines.
std::string_view included_name(std::string_view line) noexcept {
    Tokens tokens(line);
    if (!tokens.accept("#") || !tokens.accept("include")) {
        return {};
    }
    const std::string_view first = tokens.next();
    if (!first.starts_with('"') && first != "<") {
        return {};
    }
    line.remove_prefix(static_cast<std::size_t>(&first.front() - &line.front()));
    const std::size_t end = line.find(first == "<" ? '>' : '"', 1);
    return line.substr(0, end == std::string_view::npos ? 0 : end + 1);
}

struct IncludeReader {
    std::vector<CompileOptions::Source>& headers;
    const std::vector<std::string>& folders;
    bool& has_changed;

    bool is_given(std::string_view name) const {
        return std::any_of(headers.begin(), headers.end(),
                           [&](const auto& header) { return header.name == name; });
    }

    /// The full path of the file, which is then among the headers. Empty if it is left to NVRTC.
    Result<std::string> add(std::string_view spelled, std::string_view includer) const {
        const std::string_view name = spelled.substr(1, spelled.size() - 2);
        if (is_given(name)) {
            return std::string();
        }
        std::vector<std::string> places =
            name.starts_with('/') ? std::vector<std::string>{""} : folders;
        if (spelled[0] == '"' && !name.starts_with('/')) {
            places.insert(places.begin(), concat(includer.substr(0, includer.rfind('/') + 1), "."));
        }
        for (const std::string& place : places) {
            std::string path = real_path(concat(place, "/", name)).value_or("");
            if (!path.empty() && is_given(path)) {
                return path;
            }
            if (const auto file = Image::read(path)) {
                auto text = clean_source(file->text());
                // It may be in a branch that is not compiled.
                if (!text) {
                    break;
                }
                has_changed |=
                    trim(*text) != trim(file->text()) || file->text().starts_with(byte_order_mark);
                headers.push_back({path, std::move(*text)});
                return path;
            }
        }
        return std::string();
    }

    Result<std::string> rewrite(const CompileOptions::Source& file) const {
        std::string text;
        for (std::string_view rest = file.text; !rest.empty();) {
            std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
            rest.remove_prefix(line.size());
            const std::string_view name = included_name(line);
            const std::string path = name.empty() ? "" : FERROCU_TRY(add(name, file.name));
            if (!path.empty()) {
                const auto at = static_cast<std::size_t>(&name.front() - &line.front());
                text += concat(line.substr(0, at), "\"", path, "\"");
                line.remove_prefix(at + name.size());
            }
            text += line;
        }
        return text;
    }
};

} // namespace

Result<bool> read_includes(CompileOptions::Source& source,
                           std::vector<CompileOptions::Source>& headers,
                           const std::vector<std::string>& folders) {
    bool has_changed = false;
    const IncludeReader reader{headers, folders, has_changed};
    source.text = FERROCU_TRY(reader.rewrite(source));
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile
    for (std::size_t i = 0; i < headers.size(); ++i) {
        const CompileOptions::Source file = headers[i];
        headers[i].text = FERROCU_TRY(reader.rewrite(file));
    }
    return has_changed;
}

} // namespace ferrocu::detail
