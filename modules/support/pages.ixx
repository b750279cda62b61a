/// Host memory straight from the system.
export module ferrocu.support:pages;

export import :text;

extern "C++" {
export namespace ferrocu::detail {

inline constexpr std::size_t huge_page = 2 * mib;

[[nodiscard]] std::size_t host_page_size() noexcept;

/// Anonymous pages, huge where the system allows. No other `HostPages` begins where they end.
class HostPages {
public:
    /// No value if the host is out of memory.
    [[nodiscard]] static std::optional<HostPages> map(std::size_t bytes);

    HostPages() = default;
    HostPages(HostPages&& other) noexcept { *this = std::move(other); }
    HostPages& operator=(HostPages&& other) noexcept;
    ~HostPages();

    [[nodiscard]] std::byte* data() const noexcept { return data_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    /// Faults the pages in, with up to `threads` threads and on the NUMA node if it has room.
    /// cuMemHostRegister would do this on one thread, and that is most of what pinning costs.
    void populate(std::optional<int> numa_node, unsigned threads) const;

private:
    void* mapping_ = nullptr;
    std::size_t mapped_ = 0;
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
};

} // namespace ferrocu::detail
} // extern "C++"
