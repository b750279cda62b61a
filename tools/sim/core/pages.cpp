#include "pages.hpp"

#include "error.hpp"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace ferrocu::sim {

std::size_t page_size() {
    static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    return size;
}

bool is_readable(CUdeviceptr address) {
    constexpr int populate_read = 22; // MADV_POPULATE_READ, which older C libraries do not name
    static const bool supported = madvise(nullptr, 0, populate_read) == 0;
    void* page = reinterpret_cast<void*>(address - address % page_size());
    return (supported ? madvise(page, 1, populate_read) : msync(page, 1, MS_ASYNC)) == 0;
}

void poison(std::byte* data, std::size_t size) {
    const std::size_t edge = std::min(size, std::size_t{64} << 10);
    std::memset(data, 0xa5, edge);
    std::memset(data + size - edge, 0xa5, edge);
}

Pages::Pages(std::size_t size, Access access, std::size_t alignment) {
    constexpr std::size_t limit = std::size_t{1} << 46;
    require(size < limit && alignment < limit, CUDA_ERROR_OUT_OF_MEMORY);
    alignment = std::max(alignment, page_size());
    size_ = (size + page_size() - 1) / page_size() * page_size();
    const auto map = [&](std::size_t bytes) {
        void* pages =
            mmap(nullptr, bytes, access == Access::none ? PROT_NONE : PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        return static_cast<std::byte*>(pages);
    };
    data_ = map(size_);
    if (address_of(data_) % alignment != 0) {
        munmap(data_, size_);
        std::byte* wide = map(size_ + alignment);
        const std::size_t lead = (alignment - address_of(wide) % alignment) % alignment;
        data_ = wide + lead;
        if (lead != 0) {
            munmap(wide, lead);
        }
        munmap(data_ + size_, alignment - lead);
    }
}

Pages::~Pages() {
    munmap(data_, size_);
}

void Pages::discard() const {
    madvise(data_, size_, MADV_DONTNEED);
    mprotect(data_, size_, PROT_NONE);
}

int create_memory_file(std::size_t size) {
    const int descriptor = memfd_create("ferrocu-sim", MFD_CLOEXEC);
    require(descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    if (ftruncate(descriptor, static_cast<off_t>(size)) != 0) {
        close(descriptor);
        throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    }
    return descriptor;
}

FileName name_of_file(int descriptor) {
    struct stat status{};
    fstat(descriptor, &status);
    return {getpid(), descriptor, status.st_ino, static_cast<std::uint64_t>(status.st_size)};
}

int open_file(const FileName& name) {
    const std::string path =
        "/proc/" + std::to_string(name.process) + "/fd/" + std::to_string(name.descriptor);
    struct stat status{};
    require(stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
                status.st_ino == name.inode &&
                static_cast<std::uint64_t>(status.st_size) >= name.size,
            CUDA_ERROR_INVALID_HANDLE);
    const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
    require(descriptor >= 0, CUDA_ERROR_INVALID_HANDLE);
    return descriptor;
}

SharedFile::SharedFile(std::size_t size)
    : descriptor_(create_memory_file(size)), name_(name_of_file(descriptor_)) {
    map();
}

SharedFile::SharedFile(const FileName& name) : descriptor_(open_file(name)), name_(name) {
    map();
}

SharedFile::~SharedFile() {
    munmap(data_, name_.size);
    close(descriptor_);
}

void SharedFile::map() {
    void* pages = mmap(nullptr, name_.size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (pages == MAP_FAILED) {
        close(descriptor_);
        throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    }
    data_ = static_cast<std::byte*>(pages);
}

} // namespace ferrocu::sim
