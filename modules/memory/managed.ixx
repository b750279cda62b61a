/// Hints about where managed memory should be.
export module ferrocu.memory:managed;

import ferrocu.device;
import ferrocu.stream;
import :span;

extern "C++" {
export namespace ferrocu {

/// A GPU, or with no value the host.
using Processor = std::optional<Device>;
inline constexpr std::nullopt_t host = std::nullopt;

enum class Advice {
    read_mostly,        ///< Each reader keeps a copy. The processor is ignored.
    preferred_location, ///< The pages stay at the processor if they can.
    accessed_by,        ///< The processor reaches the pages without moving them.
};

} // namespace ferrocu

export namespace ferrocu::detail {

template <class M>
concept ManagedMemory =
    GpuMemory<M> && decltype(std::declval<M&>().span())::kind == MemoryKind::managed;

[[nodiscard]] Result<> prefetch(const Stream& stream, const Region& region, const Processor& to);
[[nodiscard]] Result<> advise(const Region& region, Advice advice, const Processor& processor,
                              bool is_set);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Moves the pages, in stream order, so that their first use does not fault.
///
/// Hints cover whole pages. On a GPU that cannot follow them, they succeed and do nothing.
template <detail::ManagedMemory M>
[[nodiscard]] Result<> prefetch(const Stream& stream, M&& memory, const Processor& to) {
    return detail::prefetch(stream, detail::region_of(memory), to);
}

template <detail::ManagedMemory M>
[[nodiscard]] Result<> advise(M&& memory, Advice advice, const Processor& processor = host) {
    return detail::advise(detail::region_of(memory), advice, processor, true);
}

template <detail::ManagedMemory M>
[[nodiscard]] Result<> withdraw_advice(M&& memory, Advice advice,
                                       const Processor& processor = host) {
    return detail::advise(detail::region_of(memory), advice, processor, false);
}

} // namespace ferrocu
} // extern "C++"
