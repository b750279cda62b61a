module;

#include <cuda.h>

/// The objects behind the handles and pointers that ferrocu.h gives out.
export module ferrocu.capi:handles;

export import ferrocu;
export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::capi {

/// The context, with its pools, which are kept until it is destroyed.
[[nodiscard]] Result<Context> context_for(CUcontext handle);

/// One of ours, or else borrowed. The special handles mean the current context's.
[[nodiscard]] Result<Stream> stream_for(CUstream handle);

CUstream keep(const Stream& stream);

/// Drops a stream that was kept, and says whether it was.
[[nodiscard]] bool drop_stream(CUstream handle);

/// Takes over the memory of a buffer, and gives its address.
void* keep(const detail::Region& memory, std::shared_ptr<void> buffer);

/// Finds the regions behind one call's pointers.
class RegionFinder {
public:
    /// The bytes at an address: tracked if they are ours, and `pageable` if only a part is pinned.
    /// Errors: `invalid_argument` if they run past the end of ours.
    [[nodiscard]] Result<detail::Region> find(const void* pointer, std::size_t bytes,
                                              const char* name);

    /// What the driver said, for `submit`.
    detail::Classifier classifier;

private:
    [[nodiscard]] Result<detail::Region> allocation_at(std::uint64_t address);

    /// The kept buffers that were found last: a batch's sources, and its destinations.
    std::array<detail::Region, 2> latest_;
};

/// Notes a use of the kept buffer that holds `pointer`. To free it too, that must be its start.
enum class Afterwards { keep, free };
[[nodiscard]] Result<> record_kept_use(CUstream stream, const void* pointer, Afterwards afterwards);

/// Drops all that is kept in a context that is about to be destroyed.
void drop_kept(detail::ContextRecord& context);

} // namespace ferrocu::capi
} // extern "C++"
