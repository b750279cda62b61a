#include "host_mappings.hpp"

#include "error.hpp"

#include <fstream>
#include <linux/magic.h>
#include <optional>
#include <sys/vfs.h>

namespace ferrocu::sim {
namespace {

std::optional<HostMapping> parse_mapping(const std::string& line) {
    char* rest = nullptr;
    HostMapping mapping;
    mapping.start = std::strtoull(line.c_str(), &rest, 16);
    if (*rest != '-') {
        return std::nullopt;
    }
    mapping.end = std::strtoull(rest + 1, &rest, 16);
    mapping.readable = rest[1] == 'r';
    mapping.writable = rest[2] == 'w';
    mapping.shared = rest[4] == 's';
    if (const auto name = line.find_first_of("/["); name != line.npos && line[name] == '/') {
        mapping.path = line.substr(name);
    }
    return mapping;
}

} // namespace

bool HostMapping::is_of_stored_file() const {
    // The names that Linux gives to shared memory which is in no folder.
    for (const char* name : {"/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"}) {
        if (path.starts_with(name)) {
            return false;
        }
    }
    // By its folder, since the file may have been removed.
    struct statfs system{};
    return !path.empty() && (statfs(path.substr(0, path.rfind('/') + 1).c_str(), &system) != 0 ||
                             (system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC));
}

std::vector<HostMapping> host_mappings_over(CUdeviceptr address, std::size_t bytes) {
    std::ifstream file("/proc/self/maps");
    require(file.is_open(), CUDA_ERROR_OPERATING_SYSTEM);
    std::vector<HostMapping> mappings;
    CUdeviceptr covered = address;
    for (std::string line; covered - address < bytes && std::getline(file, line);) {
        const auto mapping = parse_mapping(line);
        if (mapping && mapping->end > covered) {
            if (mapping->start > covered) {
                break;
            }
            covered = mappings.emplace_back(*mapping).end;
        }
    }
    return covered - address >= bytes ? mappings : std::vector<HostMapping>{};
}

bool is_left_out_of_forks(CUdeviceptr address) {
    std::ifstream file("/proc/self/smaps");
    bool is_inside = false;
    for (std::string line; std::getline(file, line);) {
        if (const auto mapping = parse_mapping(line)) {
            is_inside = mapping->start <= address && address < mapping->end;
        } else if (is_inside && line.starts_with("VmFlags:")) {
            return line.find(" dc") != line.npos;
        }
    }
    return false;
}

} // namespace ferrocu::sim
