// What the library and its launcher agree on.
#pragma once

namespace ferrocu::boost {

/// The library needs a file of this name, which the launcher makes a link to the driver.
inline constexpr const char* real_driver_name = FERROCU_REAL_DRIVER;

} // namespace ferrocu::boost
