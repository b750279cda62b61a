module;

#include <ferrocu/view.hpp>

/// Kernel arguments that pass by value, and refer to the library's memory.
export module ferrocu.kernel:tracked;

import ferrocu.std;
import ferrocu.tracking.region;
import ferrocu.memory;

export namespace ferrocu {
using ferrocu::View; // NOLINT(misc-unused-using-decls)
} // namespace ferrocu

extern "C++" {
export namespace ferrocu::detail {
struct TrackedAccess;
} // namespace ferrocu::detail

export namespace ferrocu {

/// A value with a buffer's address in it, such as a view. A launch passes the value, and is ordered
/// by the buffer. It expires as a span does.
template <class Value, std::size_t Count = 1>
class Tracked {
public:
    /// For your own launch. See `note_use`.
    [[nodiscard]] const Value& value() const noexcept {
        detail::expose(regions_[0]);
        return value_;
    }

protected:
    friend struct detail::TrackedAccess;

    Tracked(const Value& value, const std::array<detail::Region, Count>& regions) noexcept
        : value_(value), regions_(regions) {}

    Value value_;
    /// The memory, and then any object that must outlast the launch.
    std::array<detail::Region, Count> regions_;
};

} // namespace ferrocu

export namespace ferrocu::detail {

struct TrackedAccess {
    template <class Value, std::size_t Count = 1>
    [[nodiscard]] static Tracked<Value, Count>
    make(const Value& value, const std::array<Region, Count>& regions) noexcept {
        return {value, regions};
    }

    template <class Value, std::size_t Count>
    [[nodiscard]] static const Value& value(const Tracked<Value, Count>& tracked) noexcept {
        return tracked.value_;
    }

    template <class Value, std::size_t Count>
    [[nodiscard]] static std::array<Region, Count>
    regions(const Tracked<Value, Count>& tracked) noexcept {
        return tracked.regions_;
    }
};

template <class A>
concept TrackedValue = requires(const A& argument) { TrackedAccess::value(argument); };

template <TrackedValue A>
using TrackedType = std::remove_cvref_t<decltype(TrackedAccess::value(std::declval<A&>()))>;

/// The address of the elements, which unlike `as_ptr` is not taken to leave the library.
template <GpuMemory M>
[[nodiscard]] ElementOf<M>* pointer_to(M& memory) noexcept {
    return reinterpret_cast<ElementOf<M>*>(region_of(memory).address);
}

} // namespace ferrocu::detail

export namespace ferrocu {

/// The memory as a `View`, for a kernel with no signature. One that has takes a buffer as it is.
template <GpuMemory M>
[[nodiscard]] Tracked<View<detail::ElementOf<M>>> view(M&& memory) noexcept {
    return detail::TrackedAccess::make(
        View<detail::ElementOf<M>>(detail::pointer_to(memory), memory.span().size()),
        {detail::region_by_type(memory)});
}

} // namespace ferrocu
} // extern "C++"
