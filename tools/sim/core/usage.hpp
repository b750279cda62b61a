// Counts the objects and bytes that the program holds.
#pragma once

#include "abi.hpp"

#include <ferrocu_sim.h>

namespace ferrocu::sim {

ferrocu_sim_usage current_usage();

} // namespace ferrocu::sim
