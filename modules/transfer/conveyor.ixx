/// Taking a cargo round a ring: workers copy pieces between it and the user's memory, while the
/// calling thread queues runs of them on the stream.
module ferrocu.transfer:conveyor;

import ferrocu.std;
import ferrocu.error;
import ferrocu.memory;
import :cargo;
import :ring;
import :stores;

extern "C++" namespace ferrocu::detail {

/// Every piece is a multiple of this, and so is every position in a ring.
inline constexpr std::size_t least_piece = 4 * kib;

/// `threads` is the most that may copy at once in the process. False means that the cargo is unfit.
[[nodiscard]] Result<bool> convey(const Lane& lane, const Cargo& cargo, Ring& ring, Stores stores,
                                  unsigned helpers, unsigned threads);

} // namespace ferrocu::detail
