// Stand-ins for the kernels that ferrocu embeds.
#include "module.hpp"

namespace ferrocu::sim {

/// One row a kernel: {"name", {body, {size of each parameter}}}. A body reaches memory through
/// `host_pointer`, and returns at once if that gives null.
StandIns built_in_stand_ins() {
    return {};
}

} // namespace ferrocu::sim
