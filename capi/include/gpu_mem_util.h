/* Work buffers for GPUDirect RDMA, with their legacy names. C99 and C++.
 *
 * A failure goes to ferrocu_last_error and the error handler of ferrocu.h. */
#ifndef FERROCU_GPU_MEM_UTIL_H
#define FERROCU_GPU_MEM_UTIL_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Memory for ibv_reg_mr, or NULL on failure.
 *
 * Without use_cuda it is whole host pages, which can also be given to free; bdf is ignored and no
 * driver is needed. A length of 0 gives one page.
 *
 * With use_cuda it is on the GPU at the PCI address bdf, such as "3e:02.0" or "0000:3e:02.0",
 * in whole pages of 64 KiB and with SYNC_MEMOPS set. That GPU's primary context is left current.
 * A length of 0 gives NULL, and is no error. */
void* work_buffer_alloc(size_t length, int use_cuda, const char* bdf);

/* use_cuda is what the buffer was made with. Accepts NULL. Freeing the last of a thread's GPU
 * buffers puts back the context that was current there before them, if one was. */
void work_buffer_free(void* buff, int use_cuda);

#ifdef __cplusplus
}
#endif

#endif
