module;

#include <ferrocu/try.hpp>

/// Kernels whose parameters the compiler knows.
export module ferrocu.kernel:typed;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;
import :grid;
import :tracked;
import :argument;
import :launch;

extern "C++" {
export namespace ferrocu::detail {

/// An `mdspan` of more axes would take a length for its number of rows, and one of fixed size, like
/// such a `span`, would ignore it.
template <class P>
concept HasOwnShape = requires { requires P::rank() != 1 || P::rank_dynamic() != 1; } ||
                      requires { requires P::extent != std::span<char>::extent; };

/// A parameter such as a `View`, which is made from a pointer and a length.
template <class P>
concept ViewParameter =
    std::is_constructible_v<P, typename P::element_type*, std::size_t> && !HasOwnShape<P>;

template <class P>
struct Pointee {
    using Type = void;
};
template <class T>
struct Pointee<T*> {
    using Type = T;
};
template <class P>
    requires requires { typename P::element_type; }
struct Pointee<P> {
    using Type = typename P::element_type;
};

/// Memory passes for a pointer to, or a view of, its own elements. `const` cannot be dropped.
template <class M, class P, class T = typename Pointee<P>::Type>
concept MemoryFor = GpuMemory<M> && (std::is_pointer_v<P> || ViewParameter<P>) &&
                    std::is_convertible_v<ElementOf<M>*, T*> &&
                    (std::is_void_v<T> || std::same_as<std::remove_cv_t<T>, ValueOf<M>>);

/// A host range converts to pointers and spans in a call, but the GPU could not read it.
template <class A, class P>
concept ArgumentFor =
    MemoryFor<A, P> || (TrackedValue<A> && std::is_convertible_v<TrackedType<A>, P>) ||
    (!GpuMemory<A> && !TrackedValue<A> && std::is_convertible_v<A, P> &&
     (!HostRange<A> || std::same_as<std::remove_cvref_t<A>, P>));

/// Unlike a constraint, this can say what is wrong. The compiler names `A` and `P` with it.
template <class A, class P>
consteval bool check_argument() {
    constexpr bool is_wrong = !ArgumentFor<A, P>;
    if constexpr (GpuMemory<A>) {
        constexpr bool takes_memory = std::is_pointer_v<P> || ViewParameter<P>;
        static_assert(!is_wrong || takes_memory,
                      "a buffer passes only for a pointer or a view; for an mdspan, give "
                      "ferrocu::mdspan(buffer, extents...)");
        static_assert(!is_wrong || !takes_memory,
                      "a buffer's elements must be of the parameter's type, and not const unless "
                      "those are");
    } else if constexpr (HostRange<A>) {
        static_assert(!is_wrong, "a kernel cannot read a host range; upload it to a buffer");
    } else {
        static_assert(!is_wrong, "an argument does not convert to its parameter's type; if it is "
                                 "a Result, take its value with FERROCU_TRY");
    }
    return !is_wrong;
}

template <class P>
[[nodiscard]] Region as_used_by(const Region& region) noexcept {
    return std::is_const_v<typename Pointee<P>::Type> ? region.as_source() : region;
}

/// The parameter's value, with the regions that it refers to.
template <class P, class A>
[[nodiscard]] auto convert_argument(A&& argument) {
    if constexpr (GpuMemory<A> && std::is_pointer_v<P>) {
        return TrackedAccess::make<P>(pointer_to(argument), {as_used_by<P>(region_of(argument))});
    } else if constexpr (GpuMemory<A>) {
        return TrackedAccess::make<P>(P(pointer_to(argument), argument.span().size()),
                                      {as_used_by<P>(region_of(argument))});
    } else if constexpr (TrackedValue<A>) {
        auto regions = TrackedAccess::regions(argument);
        regions[0] = as_used_by<P>(regions[0]);
        return TrackedAccess::make<P>(TrackedAccess::value(argument), regions);
    } else {
        return static_cast<P>(std::forward<A>(argument));
    }
}

} // namespace ferrocu::detail

export namespace ferrocu {

/// A kernel with a signature, from `Kernel::as`, `Module::kernel<Signature>` or `kernel_of`.
template <class... P>
class TypedKernel<void(P...)> : public Kernel {
    static_assert((!std::is_reference_v<P> && ...), "a kernel takes its parameters by value");

public:
    /// Queues it. Arguments convert as in a call. A buffer or a span passes for a pointer or a
    /// view, and is read if that is of const elements, and otherwise written.
    ///
    /// Errors: those of `Kernel::launch`.
    template <class... A>
    [[nodiscard]] Result<> launch(const Stream& stream, const Grid& grid, A&&... arguments) const {
        static_assert(sizeof...(A) == sizeof...(P),
                      "a launch needs one argument for each parameter, with a default or not");
        // These keep the compiler from adding errors of its own.
        if constexpr (sizeof...(A) == sizeof...(P)) {
            if constexpr ((detail::check_argument<A, P>() && ...)) {
                return launch_unchecked(stream, grid,
                                        detail::convert_argument<P>(std::forward<A>(arguments))...);
            }
        }
    }

private:
    friend class Kernel;

    explicit TypedKernel(const Kernel& kernel) noexcept : Kernel(kernel) {}

    [[nodiscard]] static Result<TypedKernel> checked(const Kernel& kernel) {
        static constexpr auto types = detail::argument_types<P...>();
        TypedKernel typed(kernel);
        FERROCU_TRY(typed.check_signature(types));
        return typed;
    }
};

} // namespace ferrocu
} // extern "C++"
