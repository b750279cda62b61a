/// Copying rectangles and boxes.
export module ferrocu.transfer:box;

import ferrocu.kernel;
import :copy;

extern "C++" {
export namespace ferrocu {

/// An element's position in an array of up to three axes.
struct Origin {
    std::size_t x = 0;
    std::size_t y = 0;
    std::size_t z = 0;
};

/// Where a box lies in its array. Counts are elements, and x is the axis that varies fastest.
struct Placement {
    /// The whole array's size, padding included.
    Dim3 shape;
    /// The box's first element.
    Origin origin{};
};

} // namespace ferrocu

export namespace ferrocu::detail {

/// With no stream, it blocks.
[[nodiscard]] Result<> copy_box_bytes(const Stream* stream, const Region& from,
                                      const Placement& in_from, const Region& to,
                                      const Placement& in_to, const Dim3& extent,
                                      std::size_t element_size);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Copies a box of `extent` elements from one array to another, by the rules of `copy`. Leave out
/// z for a rectangle. Both boxes may be in one array if they share no element.
///
/// Errors: `invalid_argument` if a box leaves its shape, a shape is larger than its memory, or the
/// boxes overlap; `expired`; `capture`.
///
///     // The face at x = 7 of a 512^3 grid, packed.
///     FERROCU_TRY(copy_box(stream, grid, {{512, 512, 512}, {.x = 7}}, face, {{1, 512, 512}},
///                          {1, 512, 512}));
template <class From, class To>
    requires detail::Copyable<From, To>
[[nodiscard]] Result<> copy_box(const Stream& stream, From&& from, const Placement& in_from,
                                To&& to, const Placement& in_to, const Dim3& extent) {
    return detail::copy_box_bytes(&stream, detail::region_of(from), in_from, detail::region_of(to),
                                  in_to, extent, sizeof(detail::ValueOf<To>));
}

/// The same, ordered like a blocking `copy`, and finished when it returns.
template <class From, class To>
    requires detail::Copyable<From, To>
[[nodiscard]] Result<> copy_box(From&& from, const Placement& in_from, To&& to,
                                const Placement& in_to, const Dim3& extent) {
    return detail::copy_box_bytes(nullptr, detail::region_of(from), in_from, detail::region_of(to),
                                  in_to, extent, sizeof(detail::ValueOf<To>));
}

} // namespace ferrocu
} // extern "C++"
