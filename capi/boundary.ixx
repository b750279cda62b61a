module;

#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

/// Where C meets the modules: errors become codes, and driver handles become contexts.
export module ferrocu.capi:boundary;

import ferrocu.std;
import ferrocu;

export extern "C++" namespace ferrocu::capi {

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

/// Runs `body`, which returns a `Result<T>`, and stores its value on success.
template <class T, class Body>
ferrocu_status give(const char* function, T* output, const char* name, const Body& body) noexcept {
    return guarded(function, [&]() -> Result<> {
        FERROCU_TRY(require(output, name));
        *output = FERROCU_TRY(body());
        return {};
    });
}

[[nodiscard]] inline std::uint64_t address_of(const void* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

/// The size of an array whose length is an `int`, which must not be negative.
[[nodiscard]] Result<std::size_t> bytes_in(int length, std::size_t element_size);

/// Where a C caller wants work done.
struct Queue {
    /// Whose default stream is meant. With none, the current context's.
    std::optional<CUcontext> context{};
    /// With none, the work comes after the default stream's and is waited for.
    const CUstream* stream = nullptr;
};

/// Its context, entered for work on its stream.
struct Place {
    detail::Identity* context;
    CUstream stream;
    detail::Entered entered;
};

[[nodiscard]] Result<Place> enter(const Queue& queue);

[[nodiscard]] Result<> run(const Queue& queue,
                           const std::function<Result<>(const detail::Lane&)>& work,
                           detail::Ending ending = detail::Ending::queued);

/// Copies as the driver's own call would, only faster.
[[nodiscard]] Result<> transfer(const Queue& queue, const void* from, MemoryKind from_kind,
                                void* to, MemoryKind to_kind, std::uint64_t bytes);

/// Memory that the caller may give straight to `cuMemFree` or `cuMemFreeHost`. `bytes` is not 0.
[[nodiscard]] Result<void*> allocate_plain(const Context& context, MemoryKind kind,
                                           std::size_t bytes);

/// Frees such memory in its own context, whoever allocated it. Accepts null.
[[nodiscard]] Result<> free_plain(void* pointer, MemoryKind kind);

} // namespace ferrocu::capi
