import ferrocu.kernel.names;

namespace ferrocu::detail {
namespace {

constexpr std::size_t most_suggestions = 5;

std::string without_spaces(std::string_view name) {
    std::string text(name);
    std::erase(text, ' ');
    return text;
}

/// "scale" for "maths::Scale<float>(float*)".
std::string stem_of(std::string_view name) {
    name = name.substr(0, name.find_first_of("<("));
    return normalise(name.substr(name.rfind(':') + 1, longest_input));
}

/// How many characters must be added, removed or replaced.
std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char character : from) {
        std::size_t diagonal = row[0]++;
        for (std::size_t i = 1; i < row.size(); ++i) {
            const std::size_t replaced = diagonal + (character != to[i - 1] ? 1 : 0);
            diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
        }
    }
    return row.back();
}

std::string list_of(const std::vector<std::string>& names, std::string_view last_word) {
    const std::size_t shown = std::min(names.size(), most_suggestions);
    std::string text;
    for (std::size_t i = 0; i < shown; ++i) {
        text += concat(i == 0 ? "" : i + 1 == names.size() ? last_word : ", ", quote(names[i]));
    }
    return shown < names.size() ? concat(text, last_word, names.size() - shown, " more") : text;
}

} // namespace

KernelName::KernelName(std::string mangled) : symbol(std::move(mangled)) {
    whole = demangle(symbol.c_str());
    whole = whole.empty() ? symbol : whole.substr(whole.starts_with("void ") ? 5 : 0);
    constexpr std::string_view unnamed = "(anonymous namespace)::";
    for (std::size_t at = 0; (at = whole.find(unnamed, at)) != std::string::npos;) {
        whole.erase(at, unnamed.size());
    }
    // Template arguments may have parentheses too, so the parameters are found from the end.
    std::size_t end = whole.size();
    for (int depth = 0; end != 0 && (depth != 0 || (end == whole.size() && whole.back() == ')'));) {
        --end;
        depth += whole[end] == ')' ? 1 : whole[end] == '(' ? -1 : 0;
    }
    plain = whole.substr(0, end);
}

KernelNames::KernelNames(const std::vector<std::string>& symbols)
    : all_(symbols.begin(), symbols.end()) {}

std::vector<std::string> KernelNames::list() const {
    std::map<std::string_view, int> uses;
    for (const KernelName& each : all_) {
        ++uses[each.plain];
        uses[each.whole] += each.whole != each.plain ? 1 : 0;
    }
    std::vector<std::string> names;
    names.reserve(all_.size());
    for (const KernelName& each : all_) {
        names.push_back(uses[each.plain] == 1   ? each.plain
                        : uses[each.whole] == 1 ? each.whole
                                                : each.symbol);
    }
    std::sort(names.begin(), names.end());
    return names;
}

tl::expected<std::string, std::string> KernelNames::find(std::string_view name) const {
    const std::string wanted = without_spaces(name);
    std::vector<std::string> matches;
    std::string symbol;
    for (const KernelName& each : all_) {
        if (without_spaces(each.plain) == wanted || without_spaces(each.whole) == wanted) {
            matches.push_back(each.whole);
            symbol = each.symbol;
        }
    }
    if (matches.size() == 1) {
        return symbol;
    }
    if (!matches.empty()) {
        std::sort(matches.begin(), matches.end());
        return tl::unexpected<std::string>("it is overloaded; ask for " + list_of(matches, " or "));
    }
    const std::vector<std::string> names = list();
    const std::string stem = stem_of(name);
    std::multimap<std::size_t, std::string> near;
    for (const std::string& each : names) {
        const std::string other = stem_of(each);
        const std::size_t distance = edit_distance(stem, other);
        if (distance <= 1 + stem.size() / 4 ||
            (stem.size() >= 3 && other.find(stem) != std::string::npos)) {
            near.emplace(distance, each);
        }
    }
    for (const auto& [distance, each] : near) {
        matches.push_back(each);
    }
    return tl::unexpected<std::string>(
        concat("the module has none of that name",
               !matches.empty() ? concat("; did you mean ", list_of(matches, " or "), "?")
               : !names.empty() ? "; it has " + list_of(names, " and ")
                                : "; a template's must be named in CompileOptions::kernels"));
}

std::string mangle_variable(std::string_view name) {
    const std::vector<std::string> parts = split_at(name, ": ");
    std::string symbol;
    for (const std::string& part : parts) {
        symbol += concat(part.size(), part);
    }
    return parts.size() > 1 ? concat("_ZN", symbol, "E") : parts.empty() ? "" : parts[0];
}

} // namespace ferrocu::detail
