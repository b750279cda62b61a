#include <dirent.h>

#include <climits>
#include <cstdlib>

import ferrocu.support;

namespace ferrocu::detail {

std::optional<std::string> real_path(const std::string& path) {
    std::array<char, PATH_MAX> found{};
    if (realpath(path.c_str(), found.data()) == nullptr) {
        return std::nullopt;
    }
    return std::string(found.data());
}

std::optional<std::vector<FolderEntry>> list_folder(const std::string& folder) {
    DIR* listing = opendir(folder.c_str());
    if (listing == nullptr) {
        return std::nullopt;
    }
    const auto closed = gsl::finally([&] { closedir(listing); });
    std::vector<FolderEntry> entries;
    while (const dirent* entry = readdir(listing)) {
        if (const std::string_view name = entry->d_name; name != "." && name != "..") {
            entries.push_back({std::string(name), entry->d_type == DT_DIR});
        }
    }
    return entries;
}

std::vector<std::string> subfolders(const std::string& folder) {
    std::vector<std::string> names;
    for (FolderEntry& entry : list_folder(folder).value_or(std::vector<FolderEntry>())) {
        if (entry.is_folder) {
            names.push_back(std::move(entry.name));
        }
    }
    return names;
}

} // namespace ferrocu::detail
