// The folder that puts the library in the driver's place.
#include "../names.hpp"
#include "launcher.hpp"

#include <dlfcn.h>
#include <grp.h>
#include <link.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include <ferrocu/support.hpp>

namespace ferrocu::boost {
namespace {

namespace fs = std::filesystem;
using detail::concat;

/// The library's run path has subfolders of these many numbers, to try if the driver has moved.
constexpr std::size_t spare_links = FERROCU_SPARE_LINKS;

[[noreturn]] void refuse(const fs::path& path, const std::string& cause) {
    throw std::runtime_error(concat(detail::quote_path(path.native()), " ", cause));
}

/// Many systems give each user a group of the same name, and let it write their folders.
bool is_own_group(gid_t id) {
    const passwd* user = getpwuid(geteuid());
    const group* found = user != nullptr && user->pw_gid == id ? getgrgid(id) : nullptr;
    return found != nullptr && std::strcmp(found->gr_name, user->pw_name) == 0 &&
           found->gr_mem[0] == nullptr;
}

/// Code is loaded from the folder, so nobody else may be able to change it, or one above it.
void check_private(const fs::path& folder) {
    // In a user namespace the administrator's files have another owner than 0.
    struct stat top{};
    stat("/", &top);
    for (fs::path each = folder; each != each.parent_path(); each = each.parent_path()) {
        struct stat found{};
        if (lstat(each.c_str(), &found) != 0 || !S_ISDIR(found.st_mode)) {
            refuse(each, "is not a folder");
        }
        const bool is_above = each != folder && each != folder.parent_path();
        const bool is_the_systems = is_above && (found.st_uid == 0 || found.st_uid == top.st_uid);
        if (found.st_uid != geteuid() && !is_the_systems) {
            refuse(each, "is another user's");
        }
        const bool is_open = (found.st_mode & S_IWOTH) != 0 ||
                             ((found.st_mode & S_IWGRP) != 0 && !is_own_group(found.st_gid));
        const bool is_base = each == folder.parent_path().parent_path();
        const bool may_be_open = is_above && !is_base && (found.st_mode & S_ISVTX) != 0;
        if (is_open && !may_be_open) {
            refuse(each, "can be written by others");
        }
    }
}

void make_folder(const fs::path& folder) {
    if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
        refuse(folder, concat("cannot be made: ", std::strerror(errno)));
    }
}

/// Ranks that start together all do this, so a link appears whole or not at all.
void set_link(const fs::path& link, const fs::path& target) {
    if (std::error_code absent; fs::read_symlink(link, absent) == target) {
        return;
    }
    if (symlink(target.c_str(), link.c_str()) == 0) {
        return;
    }
    if (std::error_code absent; fs::read_symlink(link, absent) == target) {
        return;
    }
    const fs::path fresh = concat(link.native(), ".", getpid());
    if (symlink(target.c_str(), fresh.c_str()) != 0 || rename(fresh.c_str(), link.c_str()) != 0) {
        refuse(link, concat("cannot be made: ", std::strerror(errno)));
    }
}

/// A path to `target` that passes through `folder`, and so leads nowhere once that is gone.
fs::path by_way_of(const fs::path& folder, const fs::path& target) {
    fs::path path = folder;
    for (fs::path left = folder; left != left.parent_path(); left = left.parent_path()) {
        path /= "..";
    }
    return path / target.relative_path();
}

/// Where else the driver may be, on a host or in a container that is given this environment.
std::vector<fs::path> other_places() {
    std::vector<fs::path> places{"/.singularity.d/libs",
                                 "/usr/local/nvidia/lib64",
                                 "/usr/lib/wsl/lib",
                                 "/run/opengl-driver/lib",
                                 "/usr/lib/x86_64-linux-gnu",
                                 "/usr/lib/aarch64-linux-gnu",
                                 "/usr/lib64",
                                 "/usr/lib"};
    const char* path = std::getenv("LD_LIBRARY_PATH");
    std::istringstream entries(path != nullptr ? path : "");
    std::ptrdiff_t added = 0;
    for (std::string entry; places.size() < spare_links && std::getline(entries, entry, ':');) {
        if (entry.starts_with('/')) {
            places.insert(places.begin() + added++, entry);
        }
    }
    return places;
}

fs::path link_folder_in(const fs::path& base, const fs::path& library, const fs::path& driver) {
    std::error_code failure;
    const fs::path real_base = fs::canonical(base, failure);
    if (failure) {
        refuse(base, "cannot be used: " + failure.message());
    }
    // The name follows from the links, so hosts that share a home never change each other's.
    const std::vector<fs::path> places = other_places();
    std::string links = concat(library.native(), ":", driver.native());
    for (const fs::path& place : places) {
        links += ":" + place.native();
    }
    const fs::path folder = real_base / "ferrocu-boost" / concat(std::hash<std::string>()(links));
    if (folder.native().find_first_of(":;$ ") != std::string::npos) {
        refuse(real_base, "has a character that the loader's variables cannot hold");
    }
    make_folder(folder.parent_path());
    make_folder(folder);
    check_private(folder);
    // The driver first: a library that was found without it would cost a program its GPU. For the
    // same reason the loader must not find the library where the driver's folder is missing.
    set_link(folder / real_driver_name, driver);
    for (std::size_t i = 0; i < places.size(); ++i) {
        make_folder(folder / concat(i));
        set_link(folder / concat(i) / real_driver_name, places[i] / "libcuda.so.1");
    }
    set_link(folder / "libcuda.so.1", by_way_of(driver.parent_path(), library));
    set_link(folder / "libcuda.so", "libcuda.so.1");
    return folder;
}

std::optional<fs::path> folder_setting(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && *value == '/' ? std::optional(value) : std::nullopt;
}

} // namespace

std::optional<fs::path> find_driver() {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    link_map* loaded = nullptr;
    if (driver == nullptr || dlsym(driver, "cuGetProcAddress_v2") == nullptr ||
        dlinfo(driver, RTLD_DI_LINKMAP, &loaded) != 0) {
        return std::nullopt;
    }
    // The file itself is a link, which an update of the driver points at the new one.
    const fs::path file = fs::absolute(loaded->l_name);
    return fs::canonical(file.parent_path()) / file.filename();
}

fs::path link_folder(const fs::path& library, const fs::path& driver) {
    // Not /tmp: on a host that lacks the folder, anybody could make one of that name there.
    std::string causes;
    for (const std::string name : {"XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "HOME"}) {
        try {
            if (auto base = folder_setting(name.c_str())) {
                *base /= name == "HOME" ? ".cache" : "";
                if (name != "XDG_RUNTIME_DIR") {
                    make_folder(*base);
                }
                return link_folder_in(*base, fs::canonical(library), driver);
            }
        } catch (const std::runtime_error& error) {
            causes += concat(error.what(), "; ");
        }
    }
    throw std::runtime_error(concat("find a folder for the driver's links: ", causes,
                                    "set XDG_RUNTIME_DIR to a folder that only you can write"));
}

bool is_in_link_folder(std::string_view entry) {
    const fs::path path(entry);
    std::error_code absent;
    return path.is_absolute() &&
           fs::is_symlink((path.filename() == "libcuda.so.1" ? path.parent_path() : path) /
                              real_driver_name,
                          absent);
}

} // namespace ferrocu::boost
