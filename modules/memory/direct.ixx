module;

#include <cuda.h>

/// Sources that make one allocation for each buffer.
module ferrocu.memory:direct;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import ferrocu.stream;
import :pointer;
import :raw;
import :source;

extern "C++" namespace ferrocu::detail {

using RawAllocator = std::function<Result<RawMemory>(std::size_t bytes)>;

/// Frees each allocation once the streams that used it have passed.
[[nodiscard]] std::shared_ptr<Source> make_direct_source(const std::shared_ptr<Core>& core,
                                                         MemoryKind kind,
                                                         std::shared_ptr<Ledger> ledger,
                                                         RawAllocator allocator);

/// Allocates from a new pool of the driver's.
[[nodiscard]] Result<std::shared_ptr<Source>> make_driver_pool(const std::shared_ptr<Core>& core);

} // namespace ferrocu::detail
