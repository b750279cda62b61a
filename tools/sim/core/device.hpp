// The simulated GPUs: their attributes and peer links.
#pragma once

#include "state.hpp"

namespace ferrocu::sim {

Device& device_at(CUdevice ordinal);
bool can_access_peer(CUdevice from, CUdevice to);
int attribute_of(const Device& device, CUdevice_attribute attribute);

} // namespace ferrocu::sim
