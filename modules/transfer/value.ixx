module;

#include <ferrocu/try.hpp>

/// Copies of one element.
export module ferrocu.transfer:value;

import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;
import ferrocu.memory;
import :copy;
import :fill;

extern "C++" {
export namespace ferrocu {

/// Waits for the stream's work, and gives the element at `index`.
///
/// Errors: `invalid_argument` if there is none there; `expired`; `capture`.
template <GpuMemory From>
[[nodiscard]] Result<detail::ValueOf<From>> read_value(const Stream& stream, From&& from,
                                                       std::size_t index = 0) {
    using T = detail::ValueOf<From>;
    const auto element = FERROCU_TRY(from.span().slice(index, 1));
    // As bytes, since T need not have a default constructor.
    alignas(T) std::byte bytes[sizeof(T)];
    T* value = reinterpret_cast<T*>(bytes);
    FERROCU_TRY(copy(stream, element, std::span<T>(value, 1)));
    return *value;
}

/// Sets the element at `index`, in stream order. It does not wait, and can be captured.
template <GpuMemory To>
    requires detail::Writable<To>
[[nodiscard]] Result<> write_value(const Stream& stream, const detail::ValueOf<To>& value, To&& to,
                                   std::size_t index = 0) {
    return fill(stream, FERROCU_TRY(to.span().slice(index, 1)), value);
}

} // namespace ferrocu
} // extern "C++"
