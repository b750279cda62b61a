// What Linux says of the process's own memory.
#pragma once

#include "abi.hpp"

#include <string>
#include <vector>

namespace ferrocu::sim {

struct HostMapping {
    CUdeviceptr start = 0, end = 0;
    bool readable = false, writable = false, shared = false;
    std::string path; // empty for anonymous memory

    /// Whether it is of a file whose changed pages are written back, as shared memory's are not.
    bool is_of_stored_file() const;
};

/// The mappings that cover the range, or none if it has a hole.
std::vector<HostMapping> host_mappings_over(CUdeviceptr address, std::size_t bytes);

/// Whether the page has been given MADV_DONTFORK.
bool is_left_out_of_forks(CUdeviceptr address);

} // namespace ferrocu::sim
