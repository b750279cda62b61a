export module ferrocu.transfer:fill;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" {
export namespace ferrocu::detail {

/// With no stream, it blocks.
[[nodiscard]] Result<> fill_bytes(const Stream* stream, const Region& to,
                                  std::span<const std::byte> value);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Sets every element to `value`, in stream order.
template <GpuMemory To>
    requires detail::Writable<To>
[[nodiscard]] Result<> fill(const Stream& stream, To&& to, const detail::ValueOf<To>& value) {
    return detail::fill_bytes(&stream, detail::region_of(to),
                              {reinterpret_cast<const std::byte*>(&value), sizeof value});
}

/// The same, ordered like a blocking `copy`, and finished when it returns.
template <GpuMemory To>
    requires detail::Writable<To>
[[nodiscard]] Result<> fill(To&& to, const detail::ValueOf<To>& value) {
    return detail::fill_bytes(nullptr, detail::region_of(to),
                              {reinterpret_cast<const std::byte*>(&value), sizeof value});
}

} // namespace ferrocu
} // extern "C++"
