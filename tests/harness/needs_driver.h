/* Skipping a case that an old driver cannot run. C and C++. */
#ifndef FERROCU_TESTS_NEEDS_DRIVER_H
#define FERROCU_TESTS_NEEDS_DRIVER_H

#include <cuda.h>
#include <stdbool.h>

/* Ends this case as skipped, unless the driver is for this CUDA version, such as 12040, or later.
 * Code that the toolkit compiled, such as the built-in kernels, needs CUDA_VERSION. */
#define NEEDS_DRIVER(version)                                                                      \
    if (skips_before_driver(version)) {                                                            \
        return;                                                                                    \
    }

#ifdef __cplusplus
extern "C" {
#endif

/* The driver's CUDA version. This does not start the driver. */
int installed_driver(void);
bool skips_before_driver(int version);

#ifdef __cplusplus
}
#endif

#endif
