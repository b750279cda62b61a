#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

/// More threads than this only queue for the kernel's page allocator.
constexpr std::size_t most_threads = 32;

void prefer_node(void* data, std::size_t size, int node) {
    // The range's policy would override one that the user chose, as with numactl.
    if (int policy = MPOL_DEFAULT;
        syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 ||
        policy != MPOL_DEFAULT) {
        return;
    }
    constexpr std::size_t word_bits = 8 * sizeof(unsigned long);
    std::array<unsigned long, 16> nodes{};
    if (const auto bit = static_cast<std::size_t>(node); bit < nodes.size() * word_bits) {
        nodes[bit / word_bits] = 1UL << bit % word_bits;
        // A hint: containers often forbid it, and the memory works anywhere.
        syscall(SYS_mbind, data, size, MPOL_PREFERRED, nodes.data(), nodes.size() * word_bits, 0);
    }
}

} // namespace

std::size_t host_page_size() noexcept {
    static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    return size;
}

std::size_t host_huge_page_size() {
    static const std::size_t size =
        read_system_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size")
            .value_or(huge_page);
    return size;
}

std::optional<HostPages> HostPages::map(std::size_t bytes, std::size_t huge) {
    HostPages pages;
    // Below a larger huge page, 2 MiB still suits the GPU, and Arm's contiguous page table entries.
    pages.step_ = bytes >= huge ? std::max(huge, huge_page) : huge_page;
    const std::size_t alignment = bytes >= pages.step_ ? pages.step_ : host_page_size();
    pages.size_ = round_up(bytes, host_page_size());
    // The extra gives the alignment, and leaves at least a page unused at the end.
    pages.mapped_ = pages.size_ + alignment;
    void* mapping =
        mmap(nullptr, pages.mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return std::nullopt;
    }
    pages.mapping_ = mapping;
    pages.data_ = reinterpret_cast<std::byte*>(
        round_up(reinterpret_cast<std::uintptr_t>(mapping), alignment));
    if (bytes >= huge_page) {
        madvise(pages.data_, pages.size_, MADV_HUGEPAGE);
    }
    return pages;
}

HostPages& HostPages::operator=(HostPages&& other) noexcept {
    std::swap(mapping_, other.mapping_);
    std::swap(mapped_, other.mapped_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(step_, other.step_);
    return *this;
}

HostPages::~HostPages() {
    if (mapping_ != nullptr) {
        munmap(mapping_, mapped_);
    }
}

void HostPages::populate(std::optional<int> numa_node, unsigned threads, std::size_t offset,
                         std::size_t bytes) const {
    bytes = std::min(bytes, size_ - offset);
    if (numa_node && offset == 0) {
        prefer_node(data_, size_, *numa_node);
    }
    // Clearing two huge pages takes several times as long as starting a worker.
    const auto wanted = static_cast<unsigned>(std::max<std::size_t>(
        1, std::min({std::size_t{threads}, bytes / std::max(step_, 2 * huge_page), most_threads})));
    // Threads that faulted on the same huge page would each clear one, so they take whole ones.
    share_out(divide_up(bytes, step_), wanted - 1, threads, [&](std::size_t index) {
        const std::size_t end = std::min(bytes, (index + 1) * step_);
        for (std::size_t at = index * step_, page = host_page_size(); at < end; at += page) {
            *static_cast<volatile std::byte*>(data_ + offset + at) = std::byte{0};
        }
    });
}

} // namespace ferrocu::detail
