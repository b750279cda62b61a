#include <cuda.h>

import ferrocu.support;
import ferrocu.error;

namespace ferrocu {

using namespace detail;

namespace {

struct Known {
    int code;
    std::string_view name;
    ErrorKind kind;
    std::string_view cause;
};

using Kind = ErrorKind;

// Our own table, because a missing or stub driver cannot name its errors. Codes are numbers, so
// that older headers need not know them all.
constexpr auto known_codes = std::to_array<Known>({
    {1, "INVALID_VALUE", Kind::invalid_argument, "an argument is out of range"},
    {2, "OUT_OF_MEMORY", Kind::out_of_memory, "out of memory"},
    {3, "NOT_INITIALIZED", Kind::other, "the driver is not initialised"},
    {4, "DEINITIALIZED", Kind::expired, "the driver is shutting down"},
    {5, "PROFILER_DISABLED", Kind::other, "profiling is off, as when another profiler is attached"},
    {6, "PROFILER_NOT_INITIALIZED", Kind::other, "the profiler is not initialised"},
    {7, "PROFILER_ALREADY_STARTED", Kind::other, "the profiler is on already"},
    {8, "PROFILER_ALREADY_STOPPED", Kind::other, "the profiler is off already"},
    {34, "STUB_LIBRARY", Kind::stub_driver, "the driver library is the toolkit's link-time stub"},
    {36, "CALL_REQUIRES_NEWER_DRIVER", Kind::unsupported, "the driver is too old"},
    {46, "DEVICE_UNAVAILABLE", Kind::no_device, "the GPU is busy or its compute mode forbids use"},
    {100, "NO_DEVICE", Kind::no_device, "the driver found no GPU"},
    {101, "INVALID_DEVICE", Kind::no_device, "there is no such GPU"},
    {102, "DEVICE_NOT_LICENSED", Kind::no_device, "the virtual GPU has no licence"},
    {200, "INVALID_IMAGE", Kind::compilation, "the device code is not a valid image"},
    {201, "INVALID_CONTEXT", Kind::invalid_argument, "the context is not valid"},
    {202, "CONTEXT_ALREADY_CURRENT", Kind::other, "the context is current already"},
    {205, "MAP_FAILED", Kind::other, "the memory could not be mapped"},
    {206, "UNMAP_FAILED", Kind::other, "the memory could not be unmapped"},
    {207, "ARRAY_IS_MAPPED", Kind::invalid_argument, "the array is still mapped"},
    {208, "ALREADY_MAPPED", Kind::invalid_argument, "the resource is mapped already"},
    {209, "NO_BINARY_FOR_GPU", Kind::compilation, "the image has no code for this GPU"},
    {210, "ALREADY_ACQUIRED", Kind::invalid_argument, "the resource was acquired already"},
    {211, "NOT_MAPPED", Kind::invalid_argument, "the resource is not mapped"},
    {212, "NOT_MAPPED_AS_ARRAY", Kind::invalid_argument, "the resource is not mapped as an array"},
    {213, "NOT_MAPPED_AS_POINTER", Kind::invalid_argument,
     "the resource is not mapped as a pointer"},
    {214, "ECC_UNCORRECTABLE", Kind::device_fault, "GPU memory has an uncorrectable error"},
    {215, "UNSUPPORTED_LIMIT", Kind::unsupported, "this GPU does not have that limit"},
    {216, "CONTEXT_ALREADY_IN_USE", Kind::other, "the context is current on another thread"},
    {217, "PEER_ACCESS_UNSUPPORTED", Kind::unsupported, "these GPUs cannot reach each other"},
    {218, "INVALID_PTX", Kind::compilation, "the PTX did not compile"},
    {219, "INVALID_GRAPHICS_CONTEXT", Kind::invalid_argument, "the graphics context is not valid"},
    {220, "NVLINK_UNCORRECTABLE", Kind::device_fault, "NVLink had an uncorrectable error"},
    {221, "JIT_COMPILER_NOT_FOUND", Kind::compilation, "the driver's PTX compiler is missing"},
    {222, "UNSUPPORTED_PTX_VERSION", Kind::unsupported, "the PTX is newer than the driver"},
    {223, "JIT_COMPILATION_DISABLED", Kind::compilation,
     "compiling PTX is turned off, as by CUDA_DISABLE_PTX_JIT"},
    {224, "UNSUPPORTED_EXEC_AFFINITY", Kind::unsupported,
     "this GPU does not have that kind of execution affinity"},
    {225, "UNSUPPORTED_DEVSIDE_SYNC", Kind::compilation,
     "the device code calls cudaDeviceSynchronize, which is not supported"},
    {226, "CONTAINED", Kind::device_fault, "the GPU contained a fault"},
    {300, "INVALID_SOURCE", Kind::compilation, "the device code is not valid"},
    {301, "FILE_NOT_FOUND", Kind::io, "the file was not found"},
    {302, "SHARED_OBJECT_SYMBOL_NOT_FOUND", Kind::compilation,
     "a symbol of a shared object was not found"},
    {303, "SHARED_OBJECT_INIT_FAILED", Kind::other, "a shared object failed to initialise"},
    {304, "OPERATING_SYSTEM", Kind::other, "a system call failed"},
    {400, "INVALID_HANDLE", Kind::invalid_argument, "a handle is not valid here"},
    {401, "ILLEGAL_STATE", Kind::invalid_argument, "the object is not in the right state"},
    {402, "LOSSY_QUERY", Kind::unsupported,
     "this version of the query cannot describe the object in full"},
    {500, "NOT_FOUND", Kind::invalid_argument, "the name was not found"},
    {600, "NOT_READY", Kind::other, "the work has not finished"},
    {700, "ILLEGAL_ADDRESS", Kind::device_fault, "the GPU touched an invalid address"},
    {701, "LAUNCH_OUT_OF_RESOURCES", Kind::invalid_argument, "the block is too large to launch"},
    {702, "LAUNCH_TIMEOUT", Kind::device_fault, "a kernel ran too long"},
    {703, "LAUNCH_INCOMPATIBLE_TEXTURING", Kind::invalid_argument,
     "the kernel uses an incompatible texturing mode"},
    {704, "PEER_ACCESS_ALREADY_ENABLED", Kind::other, "peer access is on already"},
    {705, "PEER_ACCESS_NOT_ENABLED", Kind::other, "peer access is off"},
    {708, "PRIMARY_CONTEXT_ACTIVE", Kind::other, "the primary context is open already"},
    {709, "CONTEXT_IS_DESTROYED", Kind::expired, "the context was destroyed or reset"},
    {710, "ASSERT", Kind::device_fault, "an assertion failed in a kernel"},
    {711, "TOO_MANY_PEERS", Kind::unsupported, "the GPU has no peer slot left"},
    {712, "HOST_MEMORY_ALREADY_REGISTERED", Kind::already_registered,
     "part of the range is pinned already"},
    {713, "HOST_MEMORY_NOT_REGISTERED", Kind::invalid_argument, "no registration starts there"},
    {714, "HARDWARE_STACK_ERROR", Kind::device_fault, "a kernel overran its stack"},
    {715, "ILLEGAL_INSTRUCTION", Kind::device_fault, "a kernel ran an illegal instruction"},
    {716, "MISALIGNED_ADDRESS", Kind::device_fault, "a kernel used a misaligned address"},
    {717, "INVALID_ADDRESS_SPACE", Kind::device_fault, "a kernel used the wrong address space"},
    {718, "INVALID_PC", Kind::device_fault, "a kernel jumped to an invalid address"},
    {719, "LAUNCH_FAILED", Kind::device_fault, "a kernel failed"},
    {720, "COOPERATIVE_LAUNCH_TOO_LARGE", Kind::invalid_argument,
     "a cooperative launch has more blocks than can run at once"},
    {721, "TENSOR_MEMORY_LEAK", Kind::device_fault, "a kernel left tensor memory allocated"},
    {800, "NOT_PERMITTED", Kind::not_permitted, "not permitted here, as in a host callback"},
    {801, "NOT_SUPPORTED", Kind::unsupported, "this GPU or system does not support it"},
    {802, "SYSTEM_NOT_READY", Kind::other, "the system is not ready; is the fabric manager up?"},
    {803, "SYSTEM_DRIVER_MISMATCH", Kind::driver_mismatch,
     "the driver library and the kernel module differ; reboot, or reinstall the driver"},
    {804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", Kind::driver_mismatch,
     "the forward-compatibility driver does not support this GPU; take it off the library path"},
    {805, "MPS_CONNECTION_FAILED", Kind::no_device, "the MPS daemon or server cannot be reached"},
    {806, "MPS_RPC_FAILURE", Kind::other, "a call to the MPS server failed"},
    {807, "MPS_SERVER_NOT_READY", Kind::other,
     "the MPS server is not ready for clients, as after a fault"},
    {808, "MPS_MAX_CLIENTS_REACHED", Kind::no_device,
     "the MPS server has no room for another client"},
    {809, "MPS_MAX_CONNECTIONS_REACHED", Kind::no_device,
     "the MPS server has no connection to the GPU left"},
    {810, "MPS_CLIENT_TERMINATED", Kind::device_fault, "the MPS server ended this client"},
    {811, "CDP_NOT_SUPPORTED", Kind::unsupported,
     "the code uses dynamic parallelism, which this set-up forbids, as MPS does"},
    {812, "CDP_VERSION_MISMATCH", Kind::compilation,
     "the code mixes two versions of dynamic parallelism"},
    {900, "STREAM_CAPTURE_UNSUPPORTED", Kind::capture, "not possible during a stream capture"},
    {901, "STREAM_CAPTURE_INVALIDATED", Kind::capture, "an earlier error ruined the capture"},
    {902, "STREAM_CAPTURE_MERGE", Kind::capture, "it would merge two captures"},
    {903, "STREAM_CAPTURE_UNMATCHED", Kind::capture, "the capture began on another stream"},
    {904, "STREAM_CAPTURE_UNJOINED", Kind::capture, "a stream left the capture without rejoining"},
    {905, "STREAM_CAPTURE_ISOLATION", Kind::capture, "it depends on work outside the capture"},
    {906, "STREAM_CAPTURE_IMPLICIT", Kind::capture, "the default stream would join a capture"},
    {907, "CAPTURED_EVENT", Kind::capture, "the event was recorded in a capture"},
    {908, "STREAM_CAPTURE_WRONG_THREAD", Kind::capture, "the capture began on another thread"},
    {909, "TIMEOUT", Kind::other, "the wait timed out"},
    {910, "GRAPH_EXEC_UPDATE_FAILURE", Kind::invalid_argument,
     "the graph differs too much to be updated in place"},
    {911, "EXTERNAL_DEVICE", Kind::device_fault, "an external device reported a fault"},
    {912, "INVALID_CLUSTER_SIZE", Kind::invalid_argument,
     "the cluster size does not suit the grid, the kernel or the GPU"},
    {913, "FUNCTION_NOT_LOADED", Kind::invalid_argument, "the kernel is not loaded"},
    {914, "INVALID_RESOURCE_TYPE", Kind::invalid_argument, "a resource is of the wrong type"},
    {915, "INVALID_RESOURCE_CONFIGURATION", Kind::invalid_argument,
     "the SMs cannot be divided that way"},
    {916, "KEY_ROTATION", Kind::other, "rotating the encryption keys failed"},
    {917, "STREAM_DETACHED", Kind::expired, "the stream's green context was destroyed"},
    {999, "UNKNOWN", Kind::other, "the driver failed without saying why"},
});

const Known* look_up(CUresult code) noexcept {
    const auto* found = std::find_if(known_codes.begin(), known_codes.end(), [&](const Known& row) {
        return row.code == static_cast<int>(code);
    });
    return found != known_codes.end() ? found : nullptr;
}

std::string describe(CUresult code, std::string_view note) {
    const Known* known = look_up(code);
    if (known == nullptr) {
        return concat("CUDA error ", static_cast<int>(code), note.empty() ? "" : "; ", note);
    }
    return note.empty() ? concat(known->cause, " (CUDA_ERROR_", known->name, ")")
                        : concat(known->cause, " (", note, ")");
}

ErrorKind kind_of(CUresult code) noexcept {
    const Known* known = look_up(code);
    return known != nullptr ? known->kind : ErrorKind::other;
}

constexpr std::string_view separator = ": ";

} // namespace

Result<std::size_t> detail::size_in_bytes(std::size_t count, std::size_t element_size) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, element_size, &bytes) || bytes > largest_size) [[unlikely]] {
        return fail(ErrorKind::invalid_argument,
                    concat("size ", count, " elements of ", element_size, " B"),
                    "the size overflows");
    }
    return bytes;
}

CudaError::CudaError(ErrorKind kind, std::string_view operation, std::string_view cause,
                     CUresult code)
    : kind_(kind), code_(code), operation_length_(operation.size()),
      message_(concat(operation, separator, cause)) {}

CudaError::CudaError(CUresult code, std::string_view operation, std::string_view note)
    : CudaError(kind_of(code), operation, describe(code, note), code) {}

std::string_view CudaError::operation() const noexcept {
    return std::string_view(message_).substr(0, operation_length_);
}

std::string_view CudaError::cause() const noexcept {
    return std::string_view(message_).substr(
        std::min(operation_length_ + separator.size(), message_.size()));
}

CudaError CudaError::during(std::string_view operation) const {
    // A bad setting is no fault of the operation that met it, and its own operation names it.
    return kind_ == ErrorKind::invalid_setting ? *this
                                               : CudaError(kind_, operation, cause(), code_);
}

} // namespace ferrocu
