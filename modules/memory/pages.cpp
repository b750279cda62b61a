module;

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;

extern "C++" namespace ferrocu::detail {
namespace {

/// More threads than this only queue for the kernel's page allocator.
constexpr std::size_t most_threads = 32;

void prefer_node(void* data, std::size_t size, int node) {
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

Result<HostPages> HostPages::map(std::size_t bytes) {
    const std::size_t alignment = bytes >= huge_page ? huge_page : host_page_size();
    HostPages pages;
    pages.size_ = round_up(bytes, host_page_size());
    // The extra gives the alignment, and leaves at least a page unused at the end.
    pages.mapped_ = pages.size_ + alignment;
    void* mapping =
        mmap(nullptr, pages.mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return fail(ErrorKind::out_of_memory,
                    concat("allocate ", format_size(bytes), " on the host"), "out of memory");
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
    return *this;
}

HostPages::~HostPages() {
    if (mapping_ != nullptr) {
        munmap(mapping_, mapped_);
    }
}

void HostPages::populate(std::optional<int> numa_node) const noexcept {
    if (numa_node) {
        prefer_node(data_, size_, *numa_node);
    }
    std::atomic<std::size_t> next = 0;
    const auto touch = [&, page = host_page_size()] {
        for (std::size_t at = 0; (at = next.fetch_add(huge_page)) < size_;) {
            for (const std::size_t end = std::min(size_, at + huge_page); at < end; at += page) {
                *static_cast<volatile std::byte*>(data_ + at) = std::byte{0};
            }
        }
    };
    // Clearing two huge pages takes several times as long as starting a thread.
    const std::size_t wanted =
        std::min({std::size_t{usable_cores()}, size_ / (2 * huge_page), most_threads});
    std::array<std::thread, most_threads> threads;
    for (std::size_t i = 1; i < wanted; ++i) {
        threads[i] = try_start_thread(touch);
    }
    touch();
    for (std::thread& thread : threads) {
        if (thread.joinable()) {
            thread.join();
        }
    }
}

} // namespace ferrocu::detail
