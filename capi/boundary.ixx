module;

#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

/// Where C meets the modules: errors become codes, and driver handles become contexts.
export module ferrocu.capi:boundary;

import ferrocu.std;
import ferrocu;

export namespace ferrocu::capi {

enum class Names { prefixed, legacy };

/// Records a failure for this thread, and hands it to the error handler.
ferrocu_status report(const char* function, Names names, ferrocu_status status,
                      const char* message) noexcept;

[[nodiscard]] ferrocu_status status_of(ErrorKind kind) noexcept;

void set_handler(ferrocu_error_handler handler, void* user_data) noexcept;
[[nodiscard]] const char* last_message() noexcept;
[[nodiscard]] ferrocu_status last_status() noexcept;

/// Runs `body`, which returns a `Result<>`, so that nothing it throws crosses into C.
template <class Body>
ferrocu_status guarded(const char* function, const Body& body,
                       Names names = Names::prefixed) noexcept {
    try {
        const Result<> result = body();
        return result ? FERROCU_OK
                      : report(function, names, status_of(result.error().kind()),
                               result.error().message().c_str());
    } catch (const std::bad_alloc&) {
        return report(function, names, FERROCU_OUT_OF_MEMORY, "the host is out of memory");
    } catch (const std::exception& exception) {
        return report(function, names, FERROCU_OTHER, exception.what());
    }
}

/// The same for a legacy name: 0 or -1.
template <class Body>
int legacy(const char* function, const Body& body) noexcept {
    return guarded(function, body, Names::legacy) == FERROCU_OK ? 0 : -1;
}

/// Fails if an argument is null.
[[nodiscard]] Result<> require(const void* pointer, const char* name);

/// A context that a C caller named, entered for work on one of its streams.
struct Place {
    detail::Identity* root;
    detail::Entered entered;
};

[[nodiscard]] Result<Place> enter(CUcontext context, CUstream stream);

/// Copies as the driver's own call would, only faster. With no stream, it blocks.
[[nodiscard]] Result<> transfer(CUcontext context, const CUstream* stream, const void* from,
                                MemoryKind from_kind, void* to, MemoryKind to_kind,
                                std::uint64_t bytes);

} // namespace ferrocu::capi
