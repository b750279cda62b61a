module;

#include <cuda.h>

/// Errors as values: `CudaError` and `Result`.
export module ferrocu.error;

import ferrocu.std;

extern "C++" {
export namespace ferrocu {

/// What went wrong, for code to branch on. Later releases may add kinds.
enum class ErrorKind {
    no_driver,          ///< No driver library could be loaded.
    stub_driver,        ///< Only the toolkit's link-time stub was found.
    driver_mismatch,    ///< The driver is too old, or does not match the kernel module.
    no_device,          ///< There is no GPU, or none of that name.
    unsupported,        ///< This driver or GPU lacks the feature.
    invalid_argument,   ///< A length, an offset or a name is wrong.
    invalid_setting,    ///< An environment variable cannot be understood.
    out_of_memory,      ///< Device, pinned or host memory ran out, or a limit was reached.
    expired,            ///< A span outlived its memory, or a context or stream was destroyed.
    already_registered, ///< Part of the host range is pinned already.
    capture,            ///< Not possible while a stream is being captured.
    not_permitted,      ///< Not possible in a host callback or a forked child.
    device_fault,       ///< The GPU faulted. Always sticky.
    compilation,        ///< Device code did not compile or load.
    io,                 ///< A file could not be read or written.
    other,
};

/// A failure, with the operation that met it.
class CudaError {
public:
    /// A failure whose message is "operation: cause".
    CudaError(ErrorKind kind, std::string_view operation, std::string_view cause,
              CUresult code = CUDA_SUCCESS);

    /// A failure that the driver reported. A `note` takes the place of the code's name.
    CudaError(CUresult code, std::string_view operation, std::string_view note = {});

    [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

    /// The driver's code, or `CUDA_SUCCESS` if the driver was not the one to object.
    [[nodiscard]] CUresult code() const noexcept { return code_; }

    /// Whether the context is ruined, so that only a new process can use the GPU again.
    [[nodiscard]] bool is_sticky() const noexcept { return kind_ == ErrorKind::device_fault; }

    /// What was being done: "allocate 96 GiB on GPU 0".
    [[nodiscard]] std::string_view operation() const noexcept;

    /// Why it failed: "out of memory (78.6 GiB free)".
    [[nodiscard]] std::string_view cause() const noexcept;

    /// The operation and the cause, for people to read.
    [[nodiscard]] const std::string& message() const noexcept { return message_; }

    /// The same failure, as part of a larger operation.
    [[nodiscard]] CudaError during(std::string_view operation) const;

    bool operator==(const CudaError& other) const noexcept {
        return kind_ == other.kind_ && code_ == other.code_ && operation() == other.operation() &&
               message_ == other.message_;
    }

private:
    ErrorKind kind_;
    CUresult code_;
    std::size_t operation_length_;
    std::string message_;
};

/// A value, or the error that took its place.
template <class T = void>
using Result = tl::expected<T, CudaError>;

/// The comparison that tl::expected 1.0 lacks.
[[nodiscard]] inline bool operator==(const Result<>& a, const Result<>& b) {
    return a.has_value() == b.has_value() && (a.has_value() || a.error() == b.error());
}

/// An error to return from a function whose type is any `Result`.
template <class... Arguments>
[[nodiscard, gnu::cold]] tl::unexpected<CudaError> fail(Arguments&&... arguments) {
    return tl::unexpected<CudaError>(CudaError(std::forward<Arguments>(arguments)...));
}

/// Here and in every module, `detail` is no part of the API.
namespace detail {

/// `count * element_size`, or an error if that is more than `largest_size`.
[[nodiscard]] Result<std::size_t> size_in_bytes(std::size_t count, std::size_t element_size);

/// No request is larger, so that rounding one up cannot overflow.
inline constexpr std::size_t largest_size = std::size_t{1} << 60;

template <class T, class Error>
[[gnu::cold]] tl::unexpected<Error> take_error(tl::expected<T, Error>& result) {
    return tl::unexpected<Error>(std::move(result.error()));
}

template <class T, class Error>
T take_value([[maybe_unused]] tl::expected<T, Error>& result) {
    if constexpr (!std::is_void_v<T>) {
        return std::move(*result);
    }
}

/// What `FERROCU_TRY` is in nvcc's device pass, where it never runs.
template <class T>
T value_of(Result<T> result) {
    return take_value(result);
}

} // namespace detail
} // namespace ferrocu
} // extern "C++"

/// So that a `Result` can be compared, with another or with a value.
export namespace tl {
using tl::operator==; // NOLINT(misc-unused-using-decls)
} // namespace tl
