/* Contexts and transfers on the driver API, with their legacy names. C99 and C++.
 *
 * A failure returns -1 or NULL, and goes to ferrocu_last_error and the error handler of ferrocu.h.
 * Handles and pointers are the driver's own: use them with any library, free them directly, or
 * pass in ones that you made. Only initialize_ctx changes the thread's current context. */
#ifndef FERROCU_CUDA_DRV_H
#define FERROCU_CUDA_DRV_H

/* cuda.h has unnamed unions, which strict C99 lacks. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#include <cuda.h>
#pragma GCC diagnostic pop

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Loads the driver. The other functions do so too when they need it. */
int initialize_drv(void);

int get_dev_attribute(int* ret_val, CUdevice dev, CUdevice_attribute attrib);

/* With num_sms <= 0, or at least the device's count: a new context, left current.
 *
 * Otherwise a green context, pushed only if to_set. num_sms is rounded down to the architecture's
 * step and up to its minimum. Partitions get SMs of their own while enough are free; after that
 * they overlap, on the SMs that are least used. total_sms and used_sms may be NULL.
 *
 * The driver lets a green context be current on one thread only. While it is, other threads must
 * pass it a stream of its own, and not wait for it or use its default stream. */
int initialize_ctx(int device_id, CUcontext* ctx, int num_sms, int* total_sms, int* used_sms,
                   bool to_set);

/* A non-blocking stream. A smaller prio is more urgent. */
int initialize_stream(CUcontext ctx, CUstream* stream, int prio);

int stream_sync(CUcontext ctx, CUstream stream);

/* Plain device memory. 0 bytes gives NULL, and is no error. */
void* alloc_dev_mem(CUcontext ctx, uint64_t size_bytes);

/* Accepts NULL. */
int free_dev_mem(CUcontext ctx, void* dev_ptr);

/* Queued on *stream_ref, by the driver's rules: pageable memory is finished with on return, and
 * pinned memory is used in stream order. With a NULL stream_ref, the copy comes after the default
 * stream's work and has landed on return. */
int transfer_host_to_device(CUcontext ctx, void* dev_dest, void* host_src, uint64_t size_bytes,
                            CUstream* stream_ref);
int transfer_device_to_host(CUcontext ctx, void* host_dest, void* dev_src, uint64_t size_bytes,
                            CUstream* stream_ref);
int transfer_device_to_device(CUcontext ctx, void* dev_dest, void* dev_src, uint64_t size_bytes,
                              CUstream* stream_ref);

/* Pins memory for every context. The pinning is made in, and ends with, the current context, or
 * with none the live one that initialize_ctx, or ferrocu.h, made last. */
int pin_host_mem_with_cuda(void* host_ptr, uint64_t size_bytes);

#ifdef __cplusplus
}
#endif

#endif
