module;

#include <cuda.h>

/// Finding out what memory an address is in.
export module ferrocu.tracking:classifier;

export import ferrocu.tracking.region;
export import :context;

extern "C++" {
export namespace ferrocu::detail {

struct Location {
    MemoryKind kind = MemoryKind::pageable;
    /// The bytes from the address to the end of its allocation, registration or reservation.
    std::size_t room = 0;
    /// Null for memory that belongs to no context.
    CUcontext context = nullptr;
    int ordinal = -1;
};

/// Asks the driver.
[[nodiscard]] Result<Location> locate(std::uint64_t address);

/// "device", "pinned" and so on.
[[nodiscard]] const char* name_of(MemoryKind kind) noexcept;

/// Locates the addresses of one operation, and asks the driver once about each allocation.
///
/// Asking takes 4% of a small copy's time, and a sixth after a sleep. So the thread also remembers
/// its last answer, which lets a copy start at once and ask while the GPU works.
class Classifier {
public:
    /// Not defaulted, since every operation would then fill one with zeros.
    Classifier() noexcept {} // NOLINT(modernize-use-equals-default)

    [[nodiscard]] Result<Location> locate(std::uint64_t address);

    /// Whether this operation has found pageable memory in the same huge page. Device addresses
    /// come in whole huge pages, so the address is then pageable or pinned.
    [[nodiscard]] bool is_near_pageable(std::uint64_t address) const noexcept;

    /// Whether it is device memory. In the huge page of the thread's last host address, it is not.
    [[nodiscard]] Result<bool> is_device(std::uint64_t address);

    /// Whether it is known to be pageable, or else the thread's last two host addresses were.
    [[nodiscard]] bool expects_pageable(std::uint64_t address) const noexcept;

private:
    struct Answer {
        std::uint64_t address = 0;
        Location location;
    };

    [[nodiscard]] std::optional<Location> known(std::uint64_t address) const noexcept;

    [[nodiscard]] std::span<const Answer> latest() const noexcept {
        return {latest_, std::min<std::size_t>(count_, 2)};
    }

    /// A copy has two sides, and must not allocate. Only the first `count_` are initialised.
    union {
        Answer latest_[2];
    };
    std::size_t count_ = 0;
    /// A batch has more: the allocations by their ends, and the huge pages with pageable memory.
    struct Older {
        std::map<std::uint64_t, Answer> allocations;
        std::set<std::uint64_t> pageable_pages;
    };
    std::unique_ptr<Older> older_;
};

/// Fails if a region is device memory that a kernel in `root`, which is current, would fault on.
[[nodiscard]] Result<> check_kernel_access(const ContextRecord& root,
                                           std::span<const Region> regions);

/// The context that a live region's memory is in.
[[nodiscard]] Result<ContextRef> context_of(const Region& region, Classifier& classifier);

[[nodiscard]] inline Result<ContextRef> context_of(const Region& region) {
    Classifier classifier;
    return context_of(region, classifier);
}

} // namespace ferrocu::detail
} // extern "C++"
