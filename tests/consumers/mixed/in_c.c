#include <ferrocu.h>

void* copy_in_c(CUstream stream, const void* from, size_t bytes) {
    void* to = NULL;
    return ferrocu_allocate(stream, bytes, &to) == FERROCU_OK &&
                   ferrocu_copy(stream, from, to, bytes) == FERROCU_OK
               ? to
               : NULL;
}

size_t live_bytes_in_c(CUcontext context) {
    ferrocu_pool_usage usage;
    return ferrocu_pool_get_usage(context, &usage) == FERROCU_OK ? usage.live : 0;
}

int free_in_c(CUstream stream, void* pointer) {
    return ferrocu_free(stream, pointer) == FERROCU_OK ? 0 : -1;
}
