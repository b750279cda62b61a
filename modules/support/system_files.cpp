import ferrocu.support;

namespace ferrocu::detail {
namespace {

bool lists(std::string_view list, std::string_view name) {
    return concat(",", list, ",").find(concat(",", name, ",")) != std::string::npos;
}

/// A path from mountinfo, which writes a space as \040. "/" becomes "", so that paths can be
/// joined.
std::string mounted_path(std::string path) {
    for (std::size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
        if (const auto code = parse_number(path.substr(at + 1, 3), 8)) {
            path.replace(at, 4, 1, static_cast<char>(*code));
        }
    }
    return path == "/" ? "" : path;
}

/// This process's cgroup for a v1 controller, or with "" in v2.
std::optional<std::string> own_cgroup(std::string_view groups, std::string_view controller) {
    // "4:cpu,cpuacct:/job"
    for (const std::string& line : split_at(groups, "\n")) {
        const std::size_t first = line.find(':');
        const std::size_t second = line.find(":/", first + 1);
        if (second != std::string::npos &&
            lists(line.substr(first + 1, second - first - 1), controller)) {
            return line.size() == second + 2 ? "" : line.substr(second + 1);
        }
    }
    return std::nullopt;
}

} // namespace

std::string read_system_file(const std::string& path) {
    std::ifstream file(path);
    std::string text;
    std::getline(file, text, '\0');
    return text;
}

std::optional<std::uint64_t> read_system_number(const std::string& path) {
    return parse_number(without_padding(read_system_file(path)));
}

std::vector<std::string> split_at(std::string_view text, std::string_view separators) {
    std::vector<std::string> parts;
    while (!text.empty()) {
        const std::size_t end = std::min(text.find_first_of(separators), text.size());
        if (end != 0) {
            parts.emplace_back(text.substr(0, end));
        }
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return parts;
}

std::string word_after(std::string_view text, std::string_view key) {
    for (const std::string& line : split_at(text, "\n")) {
        if (line.starts_with(key)) {
            if (const auto words = split_at(line, " \t"); words.size() > 1 && words[0] == key) {
                return words[1];
            }
        }
    }
    return {};
}

std::set<std::string> cgroup_folders(std::string_view controller, const std::string& root) {
    const std::string groups = read_system_file(root + "/proc/self/cgroup");
    std::set<std::string> folders;
    // "37 36 0:33 /TOP /MOUNT-POINT rw shared:9 - cgroup cgroup rw,cpu,cpuacct"
    for (const std::string& line :
         split_at(read_system_file(root + "/proc/self/mountinfo"), "\n")) {
        const bool is_v2 = line.find(" - cgroup2 ") != std::string::npos;
        if (!is_v2 && line.find(" - cgroup ") == std::string::npos) {
            continue;
        }
        const auto fields = split_at(line, " ");
        const auto own = own_cgroup(groups, is_v2 ? "" : controller);
        if (!own || fields.size() < 5 || (!is_v2 && !lists(fields.back(), controller))) {
            continue;
        }
        // A container's mount shows only the part of the tree below `top`.
        const std::string top = mounted_path(fields[3]);
        if (!concat(*own, "/").starts_with(top + "/")) {
            continue;
        }
        std::string folder = root + mounted_path(fields[4]);
        const auto steps = split_at(own->substr(top.size()), "/");
        // The process is outside its cgroup namespace.
        if (!steps.empty() && steps.front() == "..") {
            continue;
        }
        folders.insert(folder);
        for (const std::string& step : steps) {
            folders.insert(folder += "/" + step);
        }
    }
    return folders;
}

} // namespace ferrocu::detail
