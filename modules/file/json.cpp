#include <nlohmann/json.hpp>

import ferrocu.file.json;

namespace ferrocu::detail {
namespace {

using Json = nlohmann::json;

tl::unexpected<CudaError> invalid_json(const char* what, std::size_t offset, std::string_view why) {
    return fail(ErrorKind::io, "read",
                concat(what, " is not valid JSON at byte ", offset, ": ", why));
}

/// The parser's events. Each gives false to stop it.
class JsonWalker {
    using Kind = JsonValue::Kind;

public:
    JsonWalker(std::size_t start, const char* what, FunctionRef<Result<>(const JsonValue&)> visit)
        : start_(start), what_(what), visit_(visit) {}

    bool null() { return give({Kind::null, path_}); }
    bool boolean(bool value) { return give({Kind::other, path_, value ? "true" : "false"}); }
    bool number_integer(std::int64_t value) { return give({Kind::other, path_, concat(value)}); }
    bool number_unsigned(std::uint64_t value) { return give({Kind::count, path_, {}, value}); }
    bool number_float(double /*value*/, const std::string& text) {
        return give({Kind::other, path_, text});
    }
    bool string(const std::string& text) { return give({Kind::string, path_, text}); }
    /// Only the binary formats have these.
    static bool binary(const Json::binary_t& /*bytes*/) { return false; }

    bool start_object(std::size_t /*size*/) { return enter(Kind::object); }
    bool start_array(std::size_t /*size*/) { return enter(Kind::array); }
    bool end_object() { return leave(); }
    bool end_array() { return leave(); }

    bool key(const std::string& text) {
        path_.back() = text;
        return true;
    }

    bool parse_error(std::size_t position, const std::string& /*token*/,
                     const Json::exception& error) {
        // "[json.exception...] parse error at ...: syntax error ... - WHY; last read: 'TOKEN'"
        std::string_view why = error.what();
        const std::size_t dash = why.find(" - ");
        why.remove_prefix(dash != std::string_view::npos ? dash + 3 : why.find("] ") + 2);
        outcome = invalid_json(what_, start_ + position - 1,
                               escape(why.substr(0, why.find("; last read")), longest_input));
        return false;
    }

    Result<> outcome;

private:
    bool give(const JsonValue& value) {
        outcome = visit_(value);
        return outcome.has_value();
    }

    bool enter(Kind kind) {
        if (path_.size() == deepest_json) {
            outcome = fail(ErrorKind::io, "read",
                           concat(what_, " is nested deeper than the limit of ", deepest_json));
            return false;
        }
        const bool goes_on = give({kind, path_});
        path_.emplace_back();
        return goes_on;
    }

    bool leave() {
        path_.pop_back();
        return true;
    }

    std::size_t start_;
    const char* what_;
    FunctionRef<Result<>(const JsonValue&)> visit_;
    std::vector<std::string> path_;
};

} // namespace

Result<> walk_json(std::string_view text, std::size_t start, const char* what,
                   FunctionRef<Result<>(const JsonValue&)> visit) {
    // The parser would take it for the end of the text.
    if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
        return invalid_json(what, start + zero, "that byte is zero");
    }
    JsonWalker walker(start, what, visit);
    Json::sax_parse(text.data(), text.data() + text.size(), &walker);
    return std::move(walker.outcome);
}

std::optional<std::string> json_string(const std::string& text) {
    try {
        return Json(text).dump();
    } catch (const Json::type_error&) {
        return std::nullopt;
    }
}

} // namespace ferrocu::detail
