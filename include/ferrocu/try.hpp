#pragma once

/// Gives the value of a `ferrocu::Result`, or returns its error from the enclosing function.
///
///     auto stream = FERROCU_TRY(ferrocu::Stream::create(context));
///
/// A temporary Result gives its value away; a named one is copied. This is a header because a
/// module cannot export a macro. Include it before any `import`.
///
/// Do not use it inside a braced initialiser, a lambda's capture or a `new` expression: the return
/// would leak what was built so far. Give the value a name first.
#if !defined(__NVCC__) || !defined(__CUDA_ARCH__)
#define FERROCU_TRY(...) FERROCU_DETAIL_TRY(FERROCU_DETAIL_NAME(__COUNTER__), __VA_ARGS__)
#else
// nvcc's device pass crashes on a statement expression inside another that has a temporary. It only
// parses host code, so the type is enough. The counter must keep step with the host pass.
#define FERROCU_TRY(...) (static_cast<void>(__COUNTER__), ::ferrocu::detail::value_of(__VA_ARGS__))
#endif

// Each use gets its own name, so that nested uses do not shadow one another.
#define FERROCU_DETAIL_NAME(number) FERROCU_DETAIL_PASTE(ferrocu_result_, number)
#define FERROCU_DETAIL_PASTE(left, right) left##right

// NOLINTBEGIN(bugprone-macro-parentheses): `result` is a name being declared
#define FERROCU_DETAIL_TRY(result, ...)                                                            \
    __extension__({                                                                                \
        auto result = (__VA_ARGS__);                                                               \
        if (!result.has_value()) [[unlikely]] {                                                    \
            return ::ferrocu::detail::take_error(result);                                          \
        }                                                                                          \
        ::ferrocu::detail::take_value(result);                                                     \
    })
// NOLINTEND(bugprone-macro-parentheses)
