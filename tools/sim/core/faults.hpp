// Fault injection: the calls that FERROCU_SIM_FAIL or the control API asks to fail.
#pragma once

#include <string_view>

namespace ferrocu::sim {

/// Throws if a rule is due for this call. A rule for "*" counts it only if `matches_star`.
void inject_fault(std::string_view function, bool matches_star);

} // namespace ferrocu::sim
