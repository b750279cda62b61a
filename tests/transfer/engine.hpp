// Watches the staging engine. It imports the modules, so include it last.
#pragma once

#include "probes.hpp"
#include "trips.hpp"

#include <ferrocu/transfer.burst.hpp>

namespace test {

inline bool workers_fall_asleep() {
    return eventually([] { return cu::detail::busy_workers() == 0; });
}

inline bool stages_by_default() {
    return must(context().device().attribute(
               CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)) == 0;
}

} // namespace test

#define NEEDS_STAGING()                                                                            \
    if (!::test::stages_by_default()) {                                                            \
        SKIP("this GPU reads pageable memory itself");                                             \
    }
