module;

#include <ferrocu/try.hpp>

/// A file's bytes, as they are.
export module ferrocu.file:bytes;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;
import ferrocu.array;

extern "C++" {
export namespace ferrocu::detail {

[[nodiscard]] Result<> read_bytes(const Stream& stream, const std::string& path, const Region& to,
                                  std::uint64_t offset);

/// `resize` gives the destination that many elements, and keeps those that it has.
[[nodiscard]] Result<> load_bytes(const Stream& stream, const std::string& path,
                                  std::size_t element_size,
                                  const std::function<Result<Region>(std::size_t)>& resize);

[[nodiscard]] Result<> write_bytes(const Stream& stream, const Region& from,
                                   const std::string& path);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Fills any memory with a file's bytes from `offset` on, in stream order. The file, which may be a
/// pipe, is finished with when this returns.
///
/// Errors: `io`, with the path and the offset, after which part of the memory may have been
/// written; `capture`; those of `copy`.
///
///     FERROCU_TRY(ferrocu::read_file(stream, "frames.raw", frame, index * frame.size_bytes()));
template <detail::Writable To>
[[nodiscard]] Result<> read_file(const Stream& stream, const std::string& path, To&& to,
                                 std::uint64_t offset = 0) {
    return detail::read_bytes(stream, path, detail::region_of(to), offset);
}

/// A new device vector with all of a file or a pipe, in stream order. Errors: also `io` unless it
/// holds a whole number of elements; `out_of_memory`.
template <Element T = std::byte>
[[nodiscard]] Result<DeviceVector<T>>
load_file(const Stream& stream, const std::string& path,
          std::source_location site = std::source_location::current()) {
    auto vector = FERROCU_TRY(DeviceVector<T>::allocate(stream, 0, {}, site));
    FERROCU_TRY(detail::load_bytes(stream, path, sizeof(T),
                                   [&](std::size_t count) -> Result<detail::Region> {
                                       FERROCU_TRY(vector.resize(count));
                                       return detail::region_of(vector);
                                   }));
    return vector;
}

/// Writes what any memory holds after the stream's work, for which it waits. The path is treated as
/// by `save_text`, so a failure leaves the old file.
///
/// Errors: `io`, with the path and the offset; `capture`; those of `copy`.
template <Memory From>
[[nodiscard]] Result<> write_file(const Stream& stream, From&& from, const std::string& path) {
    return detail::write_bytes(stream, detail::region_of(from), path);
}

} // namespace ferrocu
} // extern "C++"
