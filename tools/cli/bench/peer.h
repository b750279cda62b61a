/* Another device allocator for `ferrocu bench memory` to race. A library exports these three. */
#ifndef FERROCU_BENCH_PEER_H
#define FERROCU_BENCH_PEER_H

#include <cuda.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

const char* peer_name(void);

/* Memory for use on the stream, in the current context. NULL if there is none. */
void* peer_allocate(size_t bytes, CUstream stream);

/* With NULL, gives all cached memory back to the driver. */
void peer_free(void* pointer);

#ifdef __cplusplus
}
#endif

#endif
