module;

#include <ferrocu.h>
#include <ferrocu/try.hpp>

/// Checking a C caller's arguments, and turning errors into status codes.
export module ferrocu.capi:errors;

export import ferrocu.std;
export import ferrocu;

extern "C++" {
export namespace ferrocu::capi {

enum class Names { prefixed, legacy };

/// Records a failure for this thread, and hands it to the error handler.
ferrocu_status report(const char* function, Names names, ferrocu_status status,
                      const char* message) noexcept;

[[nodiscard]] ferrocu_status status_of(ErrorKind kind) noexcept;

void set_handler(ferrocu_error_handler handler, void* user_data) noexcept;
/// Whether the program has set one, even `NULL`.
[[nodiscard]] bool has_handler() noexcept;
[[nodiscard]] const char* last_message() noexcept;
[[nodiscard]] ferrocu_status last_status() noexcept;
/// How many failures this thread has reported.
[[nodiscard]] std::uint64_t failure_count() noexcept;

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

/// Fails if a bit is set that is not `known`.
[[nodiscard]] Result<> check_flags(unsigned flags, unsigned known);

/// Runs `body`, which returns a `Result<T>`, and stores its value on success.
template <class T, class Body>
ferrocu_status with_output(const char* function, T* output, const char* name,
                           const Body& body) noexcept {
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

} // namespace ferrocu::capi
} // extern "C++"
