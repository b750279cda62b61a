module;

#include <ferrocu/try.hpp>

/// Device memory and events that another process on this machine can open.
export module ferrocu.share:ipc;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" {
export namespace ferrocu {

/// Bytes to send by any means. They carry a version and a checksum.
using IpcHandle = std::array<std::byte, 128>;

} // namespace ferrocu

export namespace ferrocu::detail {

[[nodiscard]] Result<IpcHandle> export_region(const Region& region);

/// The block is null if the memory is empty.
[[nodiscard]] Result<Region> open_region(const Context& context, std::span<const std::byte> handle,
                                         std::size_t element_size, std::size_t alignment);

} // namespace ferrocu::detail

export namespace ferrocu {

/// A handle to a device buffer or vector, or to a slice of one. Sharing orders nothing: finish the
/// work that writes the memory first, or send an event too. For a pool's buffer this waits until
/// any earlier one is done with the memory.
///
/// Errors: `unsupported` for memory of the driver's pools, naming what to allocate; `expired`.
/// Safety: keep the buffer until every importer has dropped its own.
template <GpuMemory M>
    requires(detail::Writable<M> && decltype(std::declval<M&>().span())::kind == MemoryKind::device)
[[nodiscard]] Result<IpcHandle> export_ipc(M&& memory) {
    return detail::export_region(detail::region_of(memory));
}

/// The elements that another process exported. Dropping the buffer waits for the GPU and closes
/// them, so the exporter may then free them.
///
/// Errors: `invalid_argument` for a handle that is truncated, damaged, foreign, an event's or this
/// process's own, or whose bytes do not make `T`s; `unsupported` for one of another version, or if
/// the context's GPU cannot reach the exporter's; `expired` for a pool's or a vector's memory that
/// the exporter no longer holds.
template <Element T>
[[nodiscard]] Result<DeviceBuffer<T>> open_ipc_buffer(const Context& context,
                                                      std::span<const std::byte> handle) {
    const auto region = FERROCU_TRY(detail::open_region(context, handle, sizeof(T), alignof(T)));
    return detail::BufferAccess::adopt<T, MemoryKind::device>(region.block,
                                                              region.bytes / sizeof(T));
}

/// An event that can be exported. It cannot be timed.
[[nodiscard]] Result<Event> create_ipc_event(const Context& context);

/// A handle to such an event. Errors: `invalid_argument` for any other event.
///
/// Safety: keep the event for as long as an importer uses it.
[[nodiscard]] Result<IpcHandle> export_ipc(const Event& event);

/// The event that another process exported. Its errors are those of `open_ipc_buffer`.
[[nodiscard]] Result<Event> open_ipc_event(const Context& context,
                                           std::span<const std::byte> handle);

} // namespace ferrocu
} // extern "C++"
