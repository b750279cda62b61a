/* A C99 program that was written for its own copy of cuda_drv.h, and links ferrocu in its place.
 * A call that fails has already written one line to stderr. */
#include <cuda_drv.h>
#include <ferrocu.h>

#include <stdio.h>
#include <string.h>

enum { count = 1 << 20 };

static int sent[count];
static int received[count];

static int round_trip(CUcontext ctx) {
    CUstream stream;
    if (initialize_stream(ctx, &stream, 0) != 0) {
        return -1;
    }
    void* memory = alloc_dev_mem(ctx, sizeof sent);
    const bool arrived =
        memory != NULL && transfer_host_to_device(ctx, memory, sent, sizeof sent, &stream) == 0 &&
        transfer_device_to_host(ctx, received, memory, sizeof sent, &stream) == 0 &&
        stream_sync(ctx, stream) == 0;
    free_dev_mem(ctx, memory);
    ferrocu_stream_destroy(stream);
    return arrived ? 0 : -1;
}

int main(void) {
    for (int i = 0; i < count; ++i) {
        sent[i] = i;
    }

    CUcontext ctx;
    int total_sms;
    int used_sms;
    if (initialize_drv() != 0 || initialize_ctx(0, &ctx, 20, &total_sms, &used_sms, false) != 0) {
        return 1;
    }
    printf("asked for 20 SMs, and got %d of %d\n", used_sms, total_sms);

    const bool is_intact = round_trip(ctx) == 0 && memcmp(sent, received, sizeof sent) == 0;
    if (is_intact) {
        printf("%d numbers went to the GPU and came back\n", count);
    }
    /* The legacy header has no way to destroy anything; ferrocu.h does. */
    ferrocu_context_destroy(ctx);
    return is_intact ? 0 : 1;
}
