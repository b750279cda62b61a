// What a raw pointer that is given to a kernel points into.
#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

import ferrocu.kernel.check;

namespace ferrocu::detail {
namespace {

/// Device addresses come in whole huge pages. Asking the driver about three pointers would cost
/// more than all the rest that a launch adds. The count is prime, so that allocations whose size is
/// a power of two do not share a slot.
std::array<std::atomic<std::uint64_t>, 509> device_pages{};

bool is_mapped(std::uint64_t address) noexcept {
    unsigned char residence = 0;
    const std::uint64_t page = address - address % host_page_size();
    return mincore(reinterpret_cast<void*>(page), 1, &residence) == 0 || errno != ENOMEM;
}

/// The driver reserves its addresses as pages with no access. Writing from one to a pipe fails
/// where reading it would fault, and needs neither /proc nor a call that sandboxes forbid.
bool is_readable(std::uint64_t address) noexcept {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
        return false;
    }
    // Sanitizers would report the byte that write() was given.
    const bool was_read = syscall(SYS_write, ends[1], address, std::size_t{1}) == 1;
    close(ends[0]);
    close(ends[1]);
    return was_read;
}

} // namespace

Result<PointerTarget> target_of_pointer(std::uint64_t address) {
    const std::uint64_t page = address / huge_page;
    auto& slot = device_pages[page % device_pages.size()];
    if (page != 0 && slot.load(std::memory_order_relaxed) == page) [[likely]] {
        return PointerTarget::cuda;
    }
    const MemoryKind kind = FERROCU_TRY(locate(address)).kind;
    if (kind == MemoryKind::device) {
        slot.store(page, std::memory_order_relaxed);
    }
    // The end of a range is one past its last byte.
    if (kind != MemoryKind::pageable ||
        FERROCU_TRY(locate(address - 1)).kind != MemoryKind::pageable) {
        return PointerTarget::cuda;
    }
    if (!is_mapped(address)) {
        return PointerTarget::unmapped;
    }
    return is_readable(address) ? PointerTarget::pageable : PointerTarget::cuda;
}

} // namespace ferrocu::detail
