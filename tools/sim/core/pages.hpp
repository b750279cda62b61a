// Owners of the host's address space, memory and descriptors.
#pragma once

#include "abi.hpp"

namespace ferrocu::sim {

std::size_t page_size();

/// The GPU's page, which is also the granularity of virtual memory management.
constexpr std::size_t large_page = std::size_t{2} << 20;

inline CUdeviceptr address_of(const void* pointer) {
    return reinterpret_cast<CUdeviceptr>(pointer);
}

/// Whether the host may read the page. Before Linux 5.14 this only knows whether it is mapped.
bool is_readable(CUdeviceptr address);

/// Makes fresh memory differ from zeros: all of a small block, both ends of a large one.
void poison(std::byte* data, std::size_t size);

/// Anonymous pages, which cost nothing until touched.
class Pages {
public:
    enum class Access { none, read_write };

    Pages(std::size_t size, Access access, std::size_t alignment = 0);
    ~Pages();
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;

    std::byte* data() const { return data_; }

    /// Keeps the addresses alone, which then fault.
    void discard() const;

private:
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
};

/// A new file in memory, sparse and with no name.
int create_memory_file(std::size_t size);

/// Enough for another process of the same user to open a SharedFile.
struct FileName {
    int process;
    int descriptor;
    std::uint64_t inode; // tells a reused descriptor from the original
    std::uint64_t size;

    bool operator==(const FileName&) const = default;
};

[[nodiscard]] FileName name_of_file(int descriptor);

/// A new descriptor. Fails with CUDA_ERROR_INVALID_HANDLE if the file is gone or has shrunk.
[[nodiscard]] int open_file(const FileName& name);

/// A mapped file in memory that other processes can open while this object lives.
class SharedFile {
public:
    explicit SharedFile(std::size_t size);
    explicit SharedFile(const FileName& name);
    ~SharedFile();
    SharedFile(const SharedFile&) = delete;
    SharedFile& operator=(const SharedFile&) = delete;

    std::byte* data() const { return data_; }
    const FileName& name() const { return name_; }

private:
    void map();

    int descriptor_ = -1;
    FileName name_{};
    std::byte* data_ = nullptr;
};

} // namespace ferrocu::sim
