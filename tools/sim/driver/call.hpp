// What every entry point goes through: the lock, counting, injected faults and error returns.
#pragma once

#include "core/state.hpp"

#include <new>
#include <type_traits>

namespace ferrocu::sim {

enum class Needs {
    nothing,    // a look-up that works anywhere
    no_init,    // cuInit itself
    init,       // still works after a sticky error
    no_fault,   // most calls
    any_thread, // as no_fault, but a host function may call it too
};

/// Counts the call, and throws if it is to fail before it starts.
void begin_call(const char* symbol, Needs needs);

/// A body that returns nothing succeeds unless it throws.
template <class Body>
CUresult result_of(const Body& body) {
    if constexpr (std::is_void_v<decltype(body())>) {
        body();
        return CUDA_SUCCESS;
    } else {
        return body();
    }
}

template <class Body>
CUresult call(const char* symbol, Needs needs, const Body& body) noexcept {
    try {
        const bool permitted = role() == Role::application ||
                               (role() == Role::host_function && needs == Needs::any_thread);
        if (in_forked_child() || !permitted) {
            require(needs == Needs::nothing,
                    in_forked_child() ? CUDA_ERROR_NOT_INITIALIZED : CUDA_ERROR_NOT_PERMITTED);
            return result_of(body);
        }
        const Lock lock;
        begin_call(symbol, needs);
        return result_of(body);
    } catch (const Failure& failure) {
        return failure.code;
    } catch (const std::bad_alloc&) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    } catch (...) {
        return CUDA_ERROR_UNKNOWN;
    }
}

template <class Body>
CUresult call(const char* symbol, const Body& body) noexcept {
    return call(symbol, Needs::no_fault, body);
}

} // namespace ferrocu::sim
