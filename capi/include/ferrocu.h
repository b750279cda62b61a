/* ferrocu for C, for .cu files and for other languages. C99 and C++.
 *
 * Contexts, streams and pointers are the driver's own, so they work with any CUDA library. */
#ifndef FERROCU_H
#define FERROCU_H

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call came to. Later releases may add values. */
typedef enum ferrocu_status {
    FERROCU_OK = 0,
    FERROCU_NO_DRIVER = 1,
    FERROCU_STUB_DRIVER = 2,
    FERROCU_DRIVER_MISMATCH = 3,
    FERROCU_NO_DEVICE = 4,
    FERROCU_UNSUPPORTED = 5,
    FERROCU_INVALID_ARGUMENT = 6,
    FERROCU_INVALID_SETTING = 7,
    FERROCU_OUT_OF_MEMORY = 8,
    FERROCU_EXPIRED = 9,
    FERROCU_ALREADY_REGISTERED = 10,
    FERROCU_CAPTURE = 11,
    FERROCU_NOT_PERMITTED = 12,
    FERROCU_DEVICE_FAULT = 13, /* sticky: only a new process can use the GPU again */
    FERROCU_COMPILATION = 14,
    FERROCU_IO = 15,
    FERROCU_OTHER = 16
} ferrocu_status;

/* ---- Errors ---- */

/* This thread's latest failure, or "" if it has had none. A success does not clear it. The text
 * lasts until the thread's next failure. */
const char* ferrocu_last_error(void);

/* The status of that failure. */
ferrocu_status ferrocu_last_status(void);

/* Called on the failing thread, before `function` returns. */
typedef void (*ferrocu_error_handler)(const char* function, ferrocu_status status,
                                      const char* message, void* user_data);

/* Sends every failure, on any thread, to `handler`; NULL silences them. Until this is called,
 * functions of the legacy headers use ferrocu_print_error, and those of this header are silent. */
void ferrocu_set_error_handler(ferrocu_error_handler handler, void* user_data);

/* A handler that writes one line to stderr. */
void ferrocu_print_error(const char* function, ferrocu_status status, const char* message,
                         void* user_data);

/* A handler that writes that line and exits with status 1, for callers that check nothing. */
void ferrocu_print_error_and_exit(const char* function, ferrocu_status status, const char* message,
                                  void* user_data);

/* ---- Giving back ---- */

/* Waits for a context that ferrocu made, takes it off this thread if it is current, and destroys
 * it. Destroy a partition's streams first. Its SMs become free for later partitions. */
ferrocu_status ferrocu_context_destroy(CUcontext context);

/* Destroys a stream without waiting; its queued work still runs. */
ferrocu_status ferrocu_stream_destroy(CUstream stream);

/* Ends the pinning that began at `host_pointer`. It waits for the GPU. */
ferrocu_status ferrocu_unpin(void* host_pointer);

#ifdef __cplusplus
}
#endif

#endif
