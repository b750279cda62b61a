/* gpu_mem_util.h. */
#include "support.h"

#include <cuda_utils.h>
#include <gpu_mem_util.h>

#include <pthread.h>
#include <unistd.h>

/* Some callers define these, and others do not. The library must neither need nor clash with them.
 */
int debug = 1;
int debug_fast_path = 1;

static const char* address_of_gpu(void) {
    static char address[32];
    OK(cuInit(0));
    OK(cuDeviceGetPCIBusId(address, sizeof address, 0));
    return address;
}

static int owner_of(const void* buffer) {
    return (int)pointer_attribute(buffer, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
}

TEST_IN_NEW_PROCESS("a CPU work buffer is page-aligned, ignores bdf and needs no driver",
                    "FERROCU_DRIVER=/no/such/libcuda.so.1") {
    byte* first = work_buffer_alloc(5000, 0, NULL);
    byte* second = work_buffer_alloc(1, 0, "junk");
    EXPECT(first != NULL && ADDRESS(first) % (size_t)sysconf(_SC_PAGESIZE) == 0);
    EXPECT(second != NULL && ADDRESS(second) % (size_t)sysconf(_SC_PAGESIZE) == 0);
    memset(first, 1, 5000);
    free(first);
    work_buffer_free(second, 0);
    byte* empty = work_buffer_alloc(0, 0, NULL);
    EXPECT(empty != NULL);
    work_buffer_free(empty, 0);
    work_buffer_free(NULL, 0);
    work_buffer_free(NULL, 1);
    EXPECT(work_buffer_alloc(0, 1, "3e:00.0") == NULL);
    OK(ferrocu_last_status());
    FAILS(work_buffer_alloc(SIZE_MAX - 3, 0, NULL), NULL, FERROCU_INVALID_ARGUMENT, "overflows");
    FAILS(work_buffer_alloc(1, 1, "3e:00.0"), NULL, FERROCU_NO_DRIVER, "/no/such");
}

static void use_two_buffers(void) {
    CUdeviceptr base = 0;
    size_t size = 0;
    byte* first = work_buffer_alloc(64 * KIB + 1, 1, address_of_gpu());
    EXPECT(current() == primary());
    OK(cuMemGetAddressRange(&base, &size, ADDRESS(first)));
    EXPECT(base == ADDRESS(first) && base % (64 * KIB) == 0);
    EXPECT(size >= 128 * KIB && size % (64 * KIB) == 0);
    EXPECT_EQ(pointer_attribute(first, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 1);
    put_noise(first, 128 * KIB, 1);

    byte* second = work_buffer_alloc(1, 1, strchr(address_of_gpu(), ':') + 1);
    put_noise(second, 64 * KIB, 2);
    work_buffer_free(second, 1);
    EXPECT_EQ(memory_type(second), 0);
    EXPECT(holds_noise(first, 128 * KIB, 1));
    OK(cuCtxPopCurrent(NULL));
    work_buffer_free(first, 1);
    EXPECT(memory_type(first) == 0 && current() == NULL);
}

TEST("GPU work buffers are rounded and prepared, and a second does not break the first") {
    OK(strcmp(output_of(use_two_buffers), ""));
}

TEST_ON_MACHINE("a work buffer initialises the driver, and is on the GPU at its address",
                "FERROCU_SIM_GPUS=h100@0000:3e:02.0,h100@0001:3e:02.0,a100@0000:af:00.0 "
                "FERROCU_SIM_LEAKS=fail") {
    const char* addresses[] = {"0000:3e:02.0", "00000001:3E:02.0\n", " af:00.0"};
    void* buffers[3];
    for (int i = 0; i < 3; ++i) {
        CUdevice active = -1;
        buffers[i] = work_buffer_alloc(1, 1, addresses[i]);
        OK(cuCtxGetDevice(&active));
        EXPECT_EQ(active, i);
    }
    FAILS(work_buffer_alloc(1, 1, "3e:02.0"), NULL, FERROCU_NO_DEVICE, "0001:3e:02.0");
    for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(owner_of(buffers[i]), i);
        work_buffer_free(buffers[i], 1);
    }
    OK(ferrocu_sim()->fail("cuPointerSetAttribute"));
    FAILS(work_buffer_alloc(1, 1, addresses[0]), NULL, FERROCU_OTHER, "cuPointerSetAttribute");
    EXPECT_EQ(ferrocu_sim()->usage().device_bytes, 0);
}

static void* free_on_another_thread(void* buffer) {
    work_buffer_free(buffer, 1);
    return current();
}

TEST("freeing the last GPU work buffer puts the caller's context back") {
    CUcontext own = foreign_context();
    OK(cuCtxPushCurrent(own));
    void* first = work_buffer_alloc(1, 1, address_of_gpu());
    void* second = work_buffer_alloc(1, 1, address_of_gpu());
    void* third = work_buffer_alloc(1, 1, address_of_gpu());
    work_buffer_free(first, 1);
    pthread_t other;
    void* left_there = own;
    OK(pthread_create(&other, NULL, free_on_another_thread, third));
    OK(pthread_join(other, &left_there));
    EXPECT(current() == primary() && left_there == NULL);
    work_buffer_free(second, 1);
    EXPECT(current() == own);

    /* The original pushed its context, so callers pop it, or choose another. */
    first = work_buffer_alloc(1, 1, address_of_gpu());
    OK(cuCtxPopCurrent(NULL));
    EXPECT(current() == own);
    work_buffer_free(first, 1);
    EXPECT(current() == own);
    OK(cuCtxPopCurrent(NULL));
    EXPECT(current() == NULL);
    OK(cuCtxDestroy(own));
}

TEST_ON_MACHINE("a primary context comes back too, whichever GPUs the work buffers were on",
                "FERROCU_SIM_GPUS=h100@0000:3e:00.0,h100@0000:af:00.0") {
    const char* orders[][2] = {{"3e:00.0", "af:00.0"}, {"af:00.0", "3e:00.0"}};
    for (int i = 0; i < 2; ++i) {
        OK(cuCtxPushCurrent(primary()));
        void* first = work_buffer_alloc(1, 1, orders[i][0]);
        void* second = work_buffer_alloc(1, 1, orders[i][1]);
        work_buffer_free(first, 1);
        work_buffer_free(second, 1);
        EXPECT(current() == primary());
        OK(cuCtxPopCurrent(NULL));
        EXPECT(current() == NULL);
    }
}

TEST_ON_MACHINE("a context does not come back once it is destroyed, or start_gpu has replaced it",
                "FERROCU_SIM_GPUS=h100") {
    CUcontext own = foreign_context();
    OK(cuCtxPushCurrent(own));
    void* buffer = work_buffer_alloc(1, 1, address_of_gpu());
    OK(start_gpu(1, 0, NULL, 0));
    work_buffer_free(buffer, 1);
    EXPECT(current() == primary());

    OK(cuCtxSetCurrent(own));
    buffer = work_buffer_alloc(1, 1, address_of_gpu());
    OK(cuCtxDestroy(own));
    work_buffer_free(buffer, 1);
    EXPECT(current() == primary());
}

TEST("a bad work buffer is an error, and leaves no context current") {
    const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;
    FAILS(work_buffer_alloc(1, 1, NULL), NULL, invalid, "bdf");
    FAILS(work_buffer_alloc(1, 1, "0"), NULL, invalid, "as lspci does");
    FAILS(work_buffer_alloc(1, 1, "3e:02.0junk"), NULL, invalid, "as lspci does");
    FAILS(work_buffer_alloc(1, 1, "3e:02.1"), NULL, invalid, "function 0");
    FAILS(work_buffer_alloc(1, 1, "fffe:ff:1f.0"), NULL, FERROCU_NO_DEVICE, "the GPUs are 0 (");
    FAILS(work_buffer_alloc(SIZE_MAX - 3, 1, address_of_gpu()), NULL, invalid, "overflows");
    FAILS(work_buffer_alloc(MIB * MIB, 1, address_of_gpu()), NULL, FERROCU_OUT_OF_MEMORY, "1 TiB");
    FAILS((work_buffer_free(&debug, 1), 0), 0, invalid, "not in device memory");
    EXPECT(current() == NULL);
}
