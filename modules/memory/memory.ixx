/// Spans, buffers and allocators of device, pinned and managed memory.
export module ferrocu.memory;

export import :cores;
export import :pages;
export import :pointer;
export import :block;
export import :uses;
export import :mapping;
export import :raw;
export import :source;
export import :allocator;
export import :span;
export import :buffer;
export import :pinned;
export import :managed;
import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;

export extern "C++" namespace ferrocu {

/// Notes that work which other code has just queued on the stream uses the memory, so that
/// dropping it is safe. The stream that a buffer was made with needs none, unless it is borrowed.
///
/// Work on any other stream must come after the buffer's own: see `Stream::wait_for`.
template <GpuMemory... M>
[[nodiscard]] Result<> note_use(const Stream& stream, M&&... memory) {
    const std::array<detail::Region, sizeof...(M)> regions{detail::region_of(memory)...};
    return detail::in_stream_order(stream, regions, [](const detail::Lane&) { return Result<>(); });
}

} // namespace ferrocu
