// Running a kernel's PTX as an operation of a stream.
#pragma once

#include "core/module.hpp"

namespace ferrocu::sim {

/// Queues the launch, whose `workspace` only says whether it is cooperative.
void submit_interpreted(const StreamPtr& stream, const std::shared_ptr<Function>& function,
                        ptx::Launch launch);

} // namespace ferrocu::sim
