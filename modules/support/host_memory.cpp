#include <sys/mman.h>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

struct MemoryFiles {
    const char* limit;
    const char* usage;
    /// Before the keys in memory.stat that count the cgroups below too.
    const char* prefix;
};

/// memory.high kills nothing, but a cgroup that stays above it is slowed to a standstill.
constexpr std::array memory_files{
    MemoryFiles{"/memory.max", "/memory.current", ""},
    MemoryFiles{"/memory.high", "/memory.current", ""},
    MemoryFiles{"/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_"}};

/// v1 writes "no limit" as a number above this.
constexpr std::uint64_t largest_memory_limit = std::uint64_t{1} << 62U;

std::uint64_t reclaimable_in(const std::string& folder, const MemoryFiles& files) {
    const std::string stat = read_system_file(folder + "/memory.stat");
    std::uint64_t bytes = 0;
    for (const char* key : {"active_file", "inactive_file", "slab_reclaimable"}) {
        bytes += parse_number(word_after(stat, concat(files.prefix, key))).value_or(0);
    }
    return bytes;
}

} // namespace

std::size_t available_host_memory(const std::string& root) {
    std::uint64_t available =
        parse_number(word_after(read_system_file(root + "/proc/meminfo"), "MemAvailable:"))
            .value_or(largest_memory_limit / kib) *
        kib;
    for (const std::string& folder : cgroup_folders("memory", root)) {
        for (const MemoryFiles& files : memory_files) {
            const auto limit = read_system_number(folder + files.limit);
            if (limit && *limit < largest_memory_limit) {
                std::uint64_t used = read_system_number(folder + files.usage).value_or(0);
                used -= std::min(used, reclaimable_in(folder, files));
                available = std::min(available, *limit - std::min(*limit, used));
            }
        }
    }
    return available;
}

std::size_t bytes_not_resident(const void* data, std::size_t bytes) {
    const std::size_t page = host_page_size();
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    std::array<unsigned char, 4096> flags{};
    std::size_t missing = 0;
    for (std::size_t at = start / page, end = divide_up(start + bytes, page); at < end;) {
        const std::size_t count = std::min(flags.size(), end - at);
        if (mincore(reinterpret_cast<void*>(at * page), count * page, flags.data()) != 0) {
            return 0;
        }
        for (const unsigned char flag : std::span(flags).first(count)) {
            missing += (flag & 1U) == 0 ? page : 0;
        }
        at += count;
    }
    return missing;
}

PageAccess page_access(const void* data, std::size_t bytes) {
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    PageAccess access = PageAccess::writable;
    std::ifstream maps("/proc/self/maps");
    // "7f10-7f20 r--p 00000000 fe:00 1234 /path", in rising order.
    for (std::string line; std::getline(maps, line);) {
        const std::string_view text = line;
        const std::size_t dash = text.find('-');
        const std::size_t space = text.find(' ');
        if (parse_number(text.substr(0, dash), 16).value_or(0) >= start + bytes) {
            break;
        }
        if (parse_number(text.substr(dash + 1, space - dash - 1), 16).value_or(0) <= start) {
            continue;
        }
        if (const auto fields = split_at(text, " "); fields.size() > 4 && fields[1][1] != 'w') {
            const bool is_private_file = fields[1].ends_with('p') && fields[4] != "0";
            access = std::max(access, is_private_file ? PageAccess::private_read_only_file
                                                      : PageAccess::read_only);
        }
    }
    return access;
}

} // namespace ferrocu::detail
