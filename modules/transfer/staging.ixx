/// The staging engine, which passes pageable memory through a pinned ring.
module ferrocu.transfer:staging;

import ferrocu.std;
import ferrocu.error;
import ferrocu.memory;
import :cargo;

extern "C++" namespace ferrocu::detail {

/// As much of a download's destination as a core can fetch while it waits. For the rest, fetching
/// lines only to overwrite them takes longer than the copy.
inline constexpr std::size_t most_warmed = 32 * kib;

/// A worker takes 30 to 50 us to wake, in which the caller has copied most of this by itself. Less
/// goes in one run.
inline constexpr std::size_t least_shared_effort = 768 * kib;

/// Fails if a plain range is device memory. It is for uploads that the driver sees first.
[[nodiscard]] Result<> refuse_device_memory(const Region& host);

/// Moves the cargo on a stream that is not being captured. When it returns, the user's memory is
/// finished with. False means that none of it was moved, and that it is for the driver to do.
[[nodiscard]] Result<bool> stage(const Lane& lane, const Cargo& cargo);

} // namespace ferrocu::detail
