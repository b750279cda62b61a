/// Host memory straight from the system.
export module ferrocu.support:pages;

export import :text;

extern "C++" {
export namespace ferrocu::detail {

/// A GPU's large page, which is also the host's where its pages are 4 KiB.
inline constexpr std::size_t huge_page = 2 * mib;

[[nodiscard]] std::size_t host_page_size() noexcept;

/// The host's transparent huge page: 512 MiB where its pages are 64 KiB.
[[nodiscard]] std::size_t host_huge_page_size();

/// Anonymous pages, huge where the system allows. No other `HostPages` begins where they end.
class HostPages {
public:
    /// No value if the host is out of memory.
    [[nodiscard]] static std::optional<HostPages> map(std::size_t bytes,
                                                      std::size_t huge = host_huge_page_size());

    HostPages() = default;
    HostPages(HostPages&& other) noexcept { *this = std::move(other); }
    HostPages& operator=(HostPages&& other) noexcept;
    ~HostPages();

    [[nodiscard]] std::byte* data() const noexcept { return data_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    /// What one fault may bring in, and at least 2 MiB.
    [[nodiscard]] std::size_t step() const noexcept { return step_; }

    /// Faults the pages in, with up to `threads` threads. cuMemHostRegister would do this on one,
    /// and that is most of what pinning costs. They go on the NUMA node if it has room, unless the
    /// calling thread has a memory policy.
    ///
    /// `offset` is a multiple of `step`.
    void populate(std::optional<int> numa_node, unsigned threads, std::size_t offset = 0,
                  std::size_t bytes = std::numeric_limits<std::size_t>::max()) const;

private:
    void* mapping_ = nullptr;
    std::size_t mapped_ = 0;
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
    std::size_t step_ = huge_page;
};

} // namespace ferrocu::detail
} // extern "C++"
