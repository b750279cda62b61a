/// What the system says of the host's memory.
export module ferrocu.support:host_memory;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

/// How much more this process can keep in memory, within what the machine has available and the
/// limit of each of its cgroups. Cached files count as free, and swap does not. `root` is put
/// before /proc and /sys.
[[nodiscard]] std::size_t available_host_memory(const std::string& root = "");

/// How much of a range would have to be faulted in. 0 if it is not all mapped.
[[nodiscard]] std::size_t bytes_not_resident(const void* data, std::size_t bytes);

/// In rising order of restriction.
enum class PageAccess { writable, read_only, private_read_only_file };

/// That of the most restricted mapping in a range.
[[nodiscard]] PageAccess page_access(const void* data, std::size_t bytes);

} // namespace ferrocu::detail
} // extern "C++"
