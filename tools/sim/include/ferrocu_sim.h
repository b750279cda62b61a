/* Controls ferrocu's simulated CUDA driver from inside a program. C99 and C++. */
#ifndef FERROCU_SIM_H
#define FERROCU_SIM_H

#include <cuda.h>
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the program holds now. Equal values before and after a test mean that it leaked nothing. */
typedef struct ferrocu_sim_usage {
    uint64_t contexts;        /* ordinary and green */
    uint64_t primary_retains; /* a green context holds one */
    uint64_t streams;
    uint64_t events;
    uint64_t device_allocations; /* plain, pool, cuMemCreate, IPC, arrays and textures */
    uint64_t device_bytes;
    uint64_t pinned_allocations; /* allocations and registrations */
    uint64_t pinned_bytes;
    uint64_t managed_bytes;
    uint64_t reservations;
    uint64_t pools;   /* without the default pools */
    uint64_t modules; /* modules and libraries */
    uint64_t graphs;  /* graphs and executable graphs */
} ferrocu_sim_usage;

typedef struct ferrocu_sim_launch {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    unsigned sm_count;
    const unsigned* sms; /* ids of the SMs that the stream's context may use */
} ferrocu_sim_launch;

/* A host function that does the work of a kernel's whole grid. It must not block. */
typedef void (*ferrocu_sim_kernel)(const ferrocu_sim_launch* launch, void** arguments);

/* The members that return int give 0 on success and -1 otherwise. */
typedef struct ferrocu_sim_api {
    /* Replaces the faults with `spec`, written as FERROCU_SIM_FAIL and counted from now.
       NULL or "" clears them. A malformed one changes nothing. */
    int (*fail)(const char* spec);
    /* How many calls have been failed on demand since the program began. */
    uint64_t (*faults_fired)(void);
    /* Forgets a sticky error, which hardware cannot do. The work it cancelled stays cancelled. */
    void (*clear_sticky)(void);
    /* Calls so far of one function, such as "cuMemAlloc", or of all for NULL. */
    uint64_t (*calls)(const char* name);
    ferrocu_sim_usage (*usage)(void);
    /* Work queued on the stream after `hold` does not start until `release`. */
    int (*hold)(CUstream stream);
    int (*release)(CUstream stream);
    /* Gives kernels of this name a stand-in, in place of any earlier one. */
    int (*define_kernel)(const char* name, ferrocu_sim_kernel body, const size_t* parameter_sizes,
                         size_t parameter_count);
    /* Where the host can reach device, pinned or managed memory, until it is freed or exported.
       NULL if the range is not accessible; in a stand-in that also raises the sticky
       CUDA_ERROR_ILLEGAL_ADDRESS. */
    void* (*host_pointer)(CUdeviceptr address, size_t bytes);
} ferrocu_sim_api;

/* NOLINTBEGIN(modernize-use-nullptr, modernize-use-auto): this is C too */

/* The simulator's controls, or NULL with a real driver or none. */
static inline const ferrocu_sim_api* ferrocu_sim(void) {
    /* Without what a file of settings leaves round a value, as the library reads it. */
    const char* padding = " \t\r\n\"'";
    const char* given = getenv("FERROCU_DRIVER");
    char path[4096] = "";
    if (given) {
        given += strncmp(given, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
        strncat(path, given + strspn(given, padding), sizeof path - 1);
    }
    for (size_t end = strlen(path); end > 0 && strchr(padding, path[end - 1]); --end) {
        path[end - 1] = 0;
    }
    /* Never closed: a driver cannot be unloaded safely. */
    void* driver = dlopen(*path ? path : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    void* table = driver ? dlsym(driver, "ferrocu_sim_api_v1") : driver;
#ifdef __cplusplus
    return static_cast<const ferrocu_sim_api*>(table);
#else
    return table;
#endif
}

/* NOLINTEND(modernize-use-nullptr, modernize-use-auto) */

#ifdef __cplusplus
}
#endif

#endif
