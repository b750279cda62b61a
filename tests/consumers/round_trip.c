/* The main job in C: there and back, and compare. */
#include <cuda_drv.h>
#include <ferrocu.h>

#include <stdio.h>
#include <string.h>

enum { size = 8 << 20 };

static unsigned char sent[size];
static unsigned char received[size];

int main(void) {
    ferrocu_set_error_handler(ferrocu_print_error_and_exit, NULL);
    for (int i = 0; i < size; ++i) {
        sent[i] = (unsigned char)(i % 251);
    }

    CUcontext context = NULL;
    CUstream stream = NULL;
    initialize_ctx(0, &context, 0, NULL, NULL, true);
    initialize_stream(context, &stream, 0);
    void* memory = alloc_dev_mem(context, size);
    transfer_host_to_device(context, memory, sent, size, &stream);
    transfer_device_to_host(context, received, memory, size, &stream);
    stream_sync(context, stream);
    free_dev_mem(context, memory);
    ferrocu_stream_destroy(stream);
    ferrocu_context_destroy(context);

    if (memcmp(sent, received, size) != 0) {
        puts("the data came back changed");
        return 1;
    }
    printf("verified %d bytes\n", size);
    return 0;
}
