module;

#include <cuda.h>

/// Work and memory on the driver's own terms, for callers that also use it directly.
export module ferrocu.capi:untracked;

export import ferrocu;
export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::capi {

/// The target of a legacy call. With no stream, the work comes after the default stream's and is
/// waited for. `context` says whose default stream is meant; with none, the call works as
/// one of the runtime API does.
[[nodiscard]] Result<detail::StreamTarget> untracked_target(const CUstream* stream,
                                                            std::optional<CUcontext> context = {});

/// One end of a legacy copy.
struct Pointer {
    const void* value;
    MemoryKind kind;
};

/// Copies as the driver's own call would, only faster.
[[nodiscard]] Result<> transfer(const CUstream* stream, Pointer from, Pointer to,
                                std::uint64_t bytes, std::optional<CUcontext> context = {});

/// Memory that the caller may give straight to `cuMemFree` or `cuMemFreeHost`. `bytes` is not 0.
[[nodiscard]] Result<void*> allocate_plain(const Context& context, MemoryKind kind,
                                           std::size_t bytes);

/// Frees such memory in its own context, whoever allocated it. Accepts null.
[[nodiscard]] Result<> free_plain(void* pointer, MemoryKind kind);

} // namespace ferrocu::capi
} // extern "C++"
