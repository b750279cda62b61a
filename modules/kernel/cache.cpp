// An entry is a file that holds a hash of the rest, its whole key, and the code. It is written
// under another name and then renamed, so a reader needs no lock.
#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

import ferrocu.kernel.compiled;

namespace ferrocu::detail {
namespace {

/// Each subfolder keeps to its share of the limit, so that a store looks at few files.
constexpr std::size_t cache_parts = 16;
constexpr std::size_t most_in_cache_part = 1024;
constexpr std::string_view entry_prefix = "kernel-";

std::string hash_of(std::string_view bytes) {
    return concat(std::hash<std::string_view>()(bytes));
}

/// Empty if it is not what `pack_texts` made.
std::vector<std::string> unpack_texts(std::string_view packed) {
    std::vector<std::string> texts;
    while (!packed.empty()) {
        const std::size_t colon = packed.substr(0, 21).find(':');
        const auto length =
            parse_number(packed.substr(0, colon == std::string_view::npos ? 0 : colon));
        if (!length || *length > packed.size() - colon - 1) {
            return {};
        }
        texts.emplace_back(packed.substr(colon + 1, *length));
        packed.remove_prefix(colon + 1 + *length);
    }
    return texts;
}

struct EntryPlace {
    EntryPlace(const std::string& cache, const std::string& key)
        : EntryPlace(cache, std::hash<std::string_view>()(key)) {}
    EntryPlace(const std::string& cache, std::size_t hash)
        : folder(concat(cache, "/", hash % cache_parts, "/")),
          path(concat(folder, entry_prefix, hash)) {}

    std::string folder;
    std::string path;
};

void make_folders(const std::string& path) {
    for (std::size_t end = 0; (end = path.find('/', end + 1)) != std::string::npos;) {
        mkdir(path.substr(0, end).c_str(), 0700);
    }
}

/// Removes the entries that were used least recently. What a crash left unfinished goes with them.
void evict(const std::string& folder, std::size_t limit) {
    std::multimap<std::pair<std::int64_t, std::int64_t>, std::pair<std::string, std::size_t>>
        by_age;
    std::size_t total = 0;
    for (const FolderEntry& entry : list_folder(folder).value_or(std::vector<FolderEntry>())) {
        struct stat status{};
        if (entry.name.starts_with(entry_prefix) &&
            lstat((folder + entry.name).c_str(), &status) == 0) {
            const auto size = static_cast<std::size_t>(status.st_size);
            by_age.insert({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, {entry.name, size}});
            total += size;
        }
    }
    for (; total > limit || by_age.size() > most_in_cache_part; by_age.erase(by_age.begin())) {
        const auto& [name, size] = by_age.begin()->second;
        unlink((folder + name).c_str());
        total -= size;
    }
}

} // namespace

std::string pack_texts(std::span<const std::string> texts) {
    std::string packed;
    for (const std::string& text : texts) {
        packed.append(concat(text.size(), ":")).append(text);
    }
    return packed;
}

Result<CompileCache> CompileCache::open() {
    constexpr const char* limit_name = "FERROCU_COMPILE_CACHE_LIMIT";
    const std::string text = setting(limit_name);
    const auto limit = text.empty() ? gib : parse_switch(text) == false ? 0 : parse_size(text);
    if (!limit) {
        return fail(ErrorKind::invalid_setting, concat("read ", limit_name),
                    concat(quote(text), " is no size; ", limit.error()));
    }
    CompileCache cache;
    cache.limit_ = *limit;
    cache.folder_ = path_setting("FERROCU_COMPILE_CACHE");
    // The XDG specification has a relative path ignored.
    const std::string shared = path_setting("XDG_CACHE_HOME");
    const std::string home = path_setting("HOME");
    const auto is_on = parse_switch(setting("FERROCU_COMPILE_CACHE"));
    if (cache.folder_.starts_with("~/") && !home.empty()) {
        cache.folder_.replace(0, 1, home);
    } else if (is_on == false) {
        cache.limit_ = 0;
    } else if (cache.folder_.empty() || is_on.has_value()) {
        cache.folder_ = shared.starts_with('/') ? shared + "/ferrocu"
                        : home.starts_with('/') ? home + "/.cache/ferrocu"
                                                : "";
    }
    return cache;
}

std::optional<CompiledCode> CompileCache::find(const std::string& key) const {
    const std::string path = EntryPlace(folder_, key).path;
    // It is code that this process will run, so another user's entry is not taken.
    if (struct stat status{}; lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
                              status.st_uid != geteuid() ||
                              static_cast<std::size_t>(status.st_size) > limit_ / cache_parts) {
        return std::nullopt;
    }
    const auto file = Image::read(path);
    const auto entry = unpack_texts(file ? file->text() : "");
    auto parts = entry.size() == 2 && entry[0] == hash_of(entry[1]) ? unpack_texts(entry[1])
                                                                    : std::vector<std::string>();
    if (parts.size() != 6 || parts[0] != key) {
        return std::nullopt;
    }
    CompiledCode code{std::move(parts[1]), unpack_texts(parts[2]), unpack_texts(parts[3]),
                      unpack_texts(parts[4]), std::move(parts[5])};
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return code.ptx.empty() ? std::nullopt : std::optional(std::move(code));
}

void CompileCache::store(const std::string& key, const CompiledCode& code) const {
    const std::string body =
        pack_texts(std::array{key, code.cubin, pack_texts(code.ptx), pack_texts(code.kernels),
                              pack_texts(code.probes), code.log});
    const std::string entry = pack_texts(std::array{hash_of(body), body});
    // Writing past the process's limit would end it with SIGXFSZ.
    rlimit largest_file{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &largest_file);
    if (entry.size() > std::min<std::size_t>(limit_ / cache_parts, largest_file.rlim_cur)) {
        return;
    }
    const EntryPlace place(folder_, key);
    make_folders(place.folder);
    std::string unfinished = place.path + ".XXXXXX";
    const int file = mkostemp(unfinished.data(), O_CLOEXEC);
    if (file < 0) {
        return;
    }
    const bool is_written =
        write(file, entry.data(), entry.size()) == static_cast<ssize_t>(entry.size());
    if (close(file) != 0 || !is_written || rename(unfinished.c_str(), place.path.c_str()) != 0) {
        unlink(unfinished.c_str());
    }
    evict(place.folder, limit_ / cache_parts);
}

} // namespace ferrocu::detail
