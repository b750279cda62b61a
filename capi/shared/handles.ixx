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

/// The stream, for a copy by the driver's rules for host memory.
[[nodiscard]] detail::StreamTarget by_driver_rules(const Stream& stream);

/// Where such a copy goes.
struct CopyTarget {
    detail::StreamTarget target;
    /// Keeps `target` valid.
    std::optional<Stream> stream{};
};

/// A copy on another's stream that touches none of the library's memory has nothing to track. So it
/// neither borrows the stream nor keeps the context open.
[[nodiscard]] Result<CopyTarget> copy_target_for(CUstream handle, const detail::Region& from,
                                                 const detail::Region& to);

/// As `stream_for`, to allocate on. The thread then finds it again with no lock that others take,
/// and the pool keeps its timeline anyway.
[[nodiscard]] Result<Stream> home_stream_for(CUstream handle);

/// As `stream_for`, for a call that is only about the work already queued. A default stream whose
/// context is not open has none, and gives no value.
[[nodiscard]] Result<std::optional<Stream>> existing_stream_for(CUstream handle);

CUstream keep(const Stream& stream);

/// Drops a stream that was kept, and says whether it was.
[[nodiscard]] bool drop_stream(CUstream handle);

/// Takes over the memory of a buffer, and gives its address.
void* keep(const detail::Region& memory, std::shared_ptr<void> buffer);

/// Tracks the pointers into a module's variable, until it is forgotten.
void keep_variable(const detail::Region& variable);
void forget_variable(const detail::Region& variable) noexcept;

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

/// All of the buffer that holds the address, whether C or C++ allocated it. The block is null
/// if there is none. The region is usable for as long as `found` lives.
[[nodiscard]] detail::Region any_buffer_at(std::uint64_t address, detail::FoundRegions& found);

/// Drops the kept buffer that starts at `pointer`, after the stream's queued work.
[[nodiscard]] Result<> free_kept(CUstream stream, const void* pointer);

/// Drops all that is kept in a context that is about to be destroyed.
void drop_kept(detail::ContextRecord& context);

} // namespace ferrocu::capi
} // extern "C++"
