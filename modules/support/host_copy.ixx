/// Copying host memory as fast as one core can.
export module ferrocu.support:host_copy;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

enum class Stores {
    /// Past the cache. Twice as fast for the core, since it need not fetch what it overwrites.
    streaming,
    /// Into the cache, from where a GPU reads faster than from memory that was just written.
    cached,
    /// Into the shared cache, since a GPU reads at half speed from a core's own. Slower for the
    /// core again; `streaming` on a processor that cannot do it.
    shared,
};

/// One instruction set's way to copy whole cache lines to an aligned destination.
struct LineCopier {
    using Function = void (*)(const std::byte* from, std::byte* to, std::size_t bytes) noexcept;

    const char* name;
    Function streaming;
    Function cached;
    Function shared;
};

/// Those that this processor can run, best first. The last is portable.
[[nodiscard]] std::span<const LineCopier> line_copiers() noexcept;

/// Copies any size at any alignment. Another thread, or the GPU, sees the bytes once it returns.
void copy_host(const std::byte* from, std::byte* to, std::size_t bytes, Stores stores,
               const LineCopier& copier = line_copiers().front()) noexcept;

/// The same for one of many pieces, which others see only after `fence_stores`.
void copy_host_piece(const std::byte* from, std::byte* to, std::size_t bytes, Stores stores,
                     const LineCopier& copier = line_copiers().front()) noexcept;

void fence_stores() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
