// `cuda::std::mdspan` of ferrocu's memory.
#pragma once

#include <cuda/std/mdspan>

#include <concepts>
#include <cstddef>
#include <string>

#include <ferrocu/error.hpp>
#include <ferrocu/kernel.hpp>
#include <ferrocu/memory.hpp>

namespace ferrocu {

/// Row-major, with `Rank` extents that are set at run time.
template <class T, std::size_t Rank>
using MdSpan = cuda::std::mdspan<T, cuda::std::dextents<std::size_t, Rank>>;

/// A kernel's argument for such an mdspan, or for one that it converts to.
///
/// Errors: `invalid_argument` unless the extents' product is the count of elements.
///
///     auto matrix = FERROCU_TRY(ferrocu::mdspan(buffer, rows, columns));
template <GpuMemory M, std::integral... Extent>
[[nodiscard]] Result<Tracked<MdSpan<detail::ElementOf<M>, sizeof...(Extent)>>>
mdspan(M&& memory, Extent... extents) {
    std::size_t count = 1;
    const bool overflows = (false | ... | __builtin_mul_overflow(count, extents, &count));
    if (overflows || count != memory.span().size()) {
        std::string shape;
        ((shape += (shape.empty() ? "" : " x ") + std::to_string(extents)), ...);
        return fail(ErrorKind::invalid_argument, "make an mdspan of " + shape + " elements",
                    "the memory has " + std::to_string(memory.span().size()));
    }
    const MdSpan<detail::ElementOf<M>, sizeof...(Extent)> value(
        detail::pointer_to(memory), static_cast<std::size_t>(extents)...);
    return detail::TrackedAccess::make(value, {detail::region_by_type(memory)});
}

} // namespace ferrocu
