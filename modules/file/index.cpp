// The index of a sharded model.
#include <ferrocu/try.hpp>

import ferrocu.file.json;
import ferrocu.file.header;

namespace ferrocu::detail {
namespace {

/// The name in its plainest form, so that one file has one.
Result<std::string> shard_name(std::string_view given) {
    std::string name;
    bool leaves = given.starts_with('/');
    for (const std::string& part : split_at(given, "/")) {
        leaves |= part == "..";
        name += part == "." ? "" : concat(name.empty() ? "" : "/", part);
    }
    if (leaves) {
        return malformed("the shard ", quote(given), " is outside the model's folder");
    }
    if (name.empty() || name.find('\0') != std::string::npos) {
        return malformed("the shard ", quote(given), " is not a file name");
    }
    return name;
}

Result<> add_to_index(ShardIndex& index, const std::string& tensor, const JsonValue& value) {
    if (value.kind != JsonValue::Kind::string) {
        return malformed("the shard of ", quote(tensor), " is not a string");
    }
    const std::string name = FERROCU_TRY(shard_name(value.text));
    if (const std::string& known = index.files.emplace(tensor, name).first->second; known != name) {
        return malformed("it puts ", quote(tensor), " in both ", quote(known), " and ",
                         quote(name));
    }
    return {};
}

} // namespace

Result<ShardIndex> parse_index(std::string_view text) {
    using Kind = JsonValue::Kind;
    ShardIndex index;
    bool has_map = false;
    bool is_in_object = false;
    FERROCU_TRY(walk_json(text, 0, "the index", [&](const JsonValue& value) -> Result<> {
        const auto path = value.path;
        if (path.size() == 1) {
            is_in_object = value.kind == Kind::object;
            has_map |= is_in_object && path[0] == "weight_map";
        }
        if (path.size() != 2 || !is_in_object) {
            return {};
        }
        if (path[0] == "weight_map") {
            return add_to_index(index, path[1], value);
        }
        if (path[0] == "metadata" && value.kind == Kind::count) {
            index.metadata.emplace_back(path[1], concat(value.count));
        } else if (path[0] == "metadata" &&
                   (value.kind == Kind::string || value.kind == Kind::other)) {
            index.metadata.emplace_back(path[1], value.text);
        }
        return {};
    }));
    if (!has_map) {
        return malformed("it is JSON, but not a model's index: it has no weight_map");
    }
    return index;
}

} // namespace ferrocu::detail
