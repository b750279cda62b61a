/// The stream-ordered pool.
module ferrocu.memory:pool;

import ferrocu.std;
import ferrocu.context;
import :pointer;
import :source;

extern "C++" namespace ferrocu::detail {

/// A pool of device or pinned memory. It obtains nothing until it is used.
[[nodiscard]] std::shared_ptr<Source> make_pool(const std::shared_ptr<Core>& core, MemoryKind kind);

} // namespace ferrocu::detail
