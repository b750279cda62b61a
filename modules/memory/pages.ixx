/// Host memory straight from the system.
export module ferrocu.memory:pages;

import ferrocu.std;
import ferrocu.error;

export extern "C++" namespace ferrocu::detail {

inline constexpr std::size_t huge_page = 2 * mib;

[[nodiscard]] std::size_t host_page_size() noexcept;

/// Anonymous pages, huge where the system allows. No other `HostPages` begins where they end.
class HostPages {
public:
    [[nodiscard]] static Result<HostPages> map(std::size_t bytes);

    HostPages() = default;
    HostPages(HostPages&& other) noexcept { *this = std::move(other); }
    HostPages& operator=(HostPages&& other) noexcept;
    ~HostPages();

    [[nodiscard]] inline std::byte* data() const noexcept { return data_; }
    [[nodiscard]] inline std::size_t size() const noexcept { return size_; }

    /// Makes the pages real, on several threads and on the given NUMA node if it has room. The
    /// driver would do this on one thread, and that is most of what pinning costs.
    void populate(std::optional<int> numa_node) const noexcept;

private:
    void* mapping_ = nullptr;
    std::size_t mapped_ = 0;
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
};

} // namespace ferrocu::detail
