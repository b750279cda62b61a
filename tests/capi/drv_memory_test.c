/* cuda_drv.h: memory, pinning and transfers. */
#include "support.h"

#include <cuda_drv.h>

#include <stdio.h>

/* Large enough to be staged, and not a whole number of anything. */
static const size_t large = 5 * MIB + 13;

/* Up, across and down, between interior pointers. */
static void round_trip(CUcontext context, CUstream* stream, size_t bytes) {
    CUcontext before = current();
    byte* first = alloc_dev_mem(context, bytes + 3);
    byte* second = alloc_dev_mem(context, bytes + 5);
    byte* source = noise(bytes, 1);
    byte* result = calloc(bytes + 2, 1);
    OK(transfer_host_to_device(context, first + 3, source, bytes, stream));
    memset(source, 0, bytes);
    OK(transfer_device_to_device(context, second + 5, first + 3, bytes, stream));
    OK(transfer_device_to_host(context, result + 1, second + 5, bytes, stream));
    EXPECT(is_noise(result + 1, bytes, 1) && result[0] == 0 && result[bytes + 1] == 0);
    OK(free_dev_mem(context, first));
    OK(free_dev_mem(context, second));
    EXPECT(current() == before);
    free(source);
    free(result);
}

static void round_trips(CUcontext context, CUstream stream) {
    CUstream default_stream = NULL;
    round_trip(context, NULL, 100);
    round_trip(context, NULL, large);
    round_trip(context, &stream, 100);
    round_trip(context, &stream, large);
    round_trip(context, &default_stream, large);
    OK(ferrocu_stream_destroy(stream));
}

TEST("pageable memory is finished with on return, in each kind of context that ferrocu makes") {
    for (int sms = 0; sms <= (installed_driver() >= 12040 ? 16 : 0); sms += 16) {
        CUcontext context = NULL;
        CUstream stream = NULL;
        OK(initialize_ctx(0, &context, sms, NULL, NULL, false));
        OK(initialize_stream(context, &stream, 0));
        round_trips(context, stream);
        OK(ferrocu_context_destroy(context));
    }
}

TEST_ON_MACHINE("pageable memory is finished with on a GPU that copies it in stream order",
                "FERROCU_SIM_GPUS=gh200") {
    CUstream stream = NULL;
    OK(initialize_stream(primary(), &stream, 0));
    round_trips(primary(), stream);
}

TEST("transfers work in the caller's own contexts, also after an earlier one was destroyed") {
    round_trips(primary(), foreign_stream(primary()));
    for (int i = 0; i < 2; ++i) {
        CUcontext context = foreign_context();
        round_trips(context, foreign_stream(context));
        OK(cuCtxDestroy(context));
    }
}

TEST("transfers work in the caller's own green context") {
    NEEDS_DRIVER(12040);
    CUdevResource all;
    CUdevResource group;
    CUdevResourceDesc description = NULL;
    CUgreenCtx green = NULL;
    CUcontext context = NULL;
    unsigned count = 1;
    EXPECT(primary() != NULL);
    OK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevSmResourceSplitByCount(&group, &count, &all, NULL, 0, 8));
    OK(cuDevResourceGenerateDesc(&description, &group, 1));
    OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuCtxFromGreenCtx(&context, green));
    round_trips(context, foreign_stream(context));
    OK(cuGreenCtxDestroy(green));
}

TEST_IN_NEW_PROCESS("transfers work after the primary context was reset", "") {
    CUcontext context = primary();
    round_trips(context, foreign_stream(context));
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    round_trips(context, foreign_stream(context));
}

TEST("a transfer through one context reaches the memory of another") {
    CUcontext other = foreign_context();
    CUstream stream = foreign_stream(other);
    byte* device = foreign_memory(large);
    byte* host = noise(large, 2);
    OK(transfer_host_to_device(other, device, host, large, &stream));
    OK(stream_sync(other, stream));
    EXPECT(holds_noise(device, large, 2));
    put_noise(device, large, 3);
    OK(transfer_device_to_host(other, host, device, large, NULL));
    EXPECT(is_noise(host, large, 3));

    /* The stream is not of the context that is named. */
    put_noise(device, large, 4);
    OK(transfer_device_to_host(primary(), host, device, large, &stream));
    EXPECT(is_noise(host, large, 4));
    OK(cuCtxDestroy(other));
    free_foreign_memory(device);
    free(host);
}

TEST("a blocking transfer comes after the default stream's work, and has landed on return") {
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(2 * large);
    byte* host = noise(large, 1);
    OK(cuCtxPushCurrent(primary()));
    OK(cuMemsetD8Async(ADDRESS(device), 7, 2 * large, NULL));
    OK(transfer_host_to_device(primary(), device, host, large, NULL));
    OK(transfer_device_to_host(primary(), host, device + large, large, NULL));
    EXPECT(is_all(host, large, 7));
    OK(transfer_device_to_device(primary(), device + large, device, large, NULL));
    OK(cuMemcpyDtoHAsync(host, ADDRESS(device + large), large, stream));
    OK(cuStreamSynchronize(stream));
    EXPECT(is_noise(host, large, 1));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
    free(host);
}

TEST("pinned memory is used in stream order, and the call does not wait") {
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(MIB);
    byte* host = noise(2 * MIB, 1);
    OK(cuCtxPushCurrent(primary()));
    OK(pin_host_mem_with_cuda(host, 2 * MIB));
    unsigned* gate = close_gate(primary(), stream);
    OK(transfer_host_to_device(primary(), device, host, MIB, &stream));
    OK(transfer_device_to_host(primary(), host + MIB, device, MIB, &stream));
    memset(host, 9, MIB);
    open_gate(gate);
    OK(stream_sync(primary(), stream));
    EXPECT(is_all(host + MIB, MIB, 9));
    OK(ferrocu_unregister(host));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
    free(host);
}

TEST("a partly pinned range is copied, wherever the pinned part is") {
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(large);
    const size_t starts[] = {0, MIB + 1, large - MIB};
    OK(cuCtxPushCurrent(primary()));
    for (unsigned i = 0; i < 6; ++i) {
        CUstream* way = i < 3 ? &stream : NULL;
        byte* host = noise(large, i);
        OK(pin_host_mem_with_cuda(host + starts[i % 3], MIB));
        OK(transfer_host_to_device(primary(), device, host, large, way));
        OK(stream_sync(primary(), stream));
        memset(host, 0, large);
        OK(transfer_device_to_host(primary(), host, device, large, way));
        OK(stream_sync(primary(), stream));
        EXPECT(is_noise(host, large, i));
        OK(ferrocu_unregister(host + starts[i % 3]));
        free(host);
    }
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
}

TEST("a captured transfer reads its source when the graph runs, and the capture survives") {
    CUstream stream = foreign_stream(primary());
    CUstream extra = NULL;
    byte* device = foreign_memory(large);
    byte* host = noise(large, 1);
    OK(cuCtxPushCurrent(primary()));
    begin_capture(stream);
    OK(transfer_host_to_device(primary(), device, host, large, &stream));
    LEGACY_FAILS(stream_sync(primary(), stream), FERROCU_CAPTURE, "captured");
    OK(initialize_stream(primary(), &extra, 0));
    void* meanwhile = alloc_dev_mem(primary(), 100);
    EXPECT(meanwhile != NULL);
    memset(host, 5, large);
    run_capture(stream);
    EXPECT(holds_all(device, large, 5));
    OK(cuMemFree(ADDRESS(meanwhile)));
    OK(cuStreamDestroy(extra));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
    free(host);
}

TEST("a blocking transfer that would join a capture is refused") {
    CUstream stream = NULL;
    byte* device = foreign_memory(64);
    OK(cuCtxPushCurrent(primary()));
    OK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    begin_capture(stream);
    OK(cuMemsetD8Async(ADDRESS(device), 3, 64, stream));
    LEGACY_FAILS(transfer_device_to_device(primary(), device, device + 32, 32, NULL),
                 FERROCU_CAPTURE, "pass a stream");
    run_capture(stream);
    EXPECT(holds_all(device, 64, 3));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
}

TEST("a bad transfer or allocation is refused whole, and leaves no context pushed") {
    const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;
    byte* device = foreign_memory(4 * MIB);
    byte* host = noise(large, 1);
    put_noise(device, 4 * MIB, 2);
    LEGACY_FAILS(transfer_host_to_device(primary(), device, host, large, NULL), invalid, "5.0 MiB");
    LEGACY_FAILS(transfer_device_to_host(primary(), host, device, large, NULL), invalid, "5.0 MiB");
    LEGACY_FAILS(transfer_host_to_device(primary(), NULL, host, 1, NULL), invalid, "destination");
    LEGACY_FAILS(transfer_device_to_host(primary(), host, NULL, 1, NULL), invalid, "source");
    LEGACY_FAILS(transfer_host_to_device(NULL, device, host, 1, NULL), invalid, "context");
    LEGACY_FAILS(transfer_device_to_device(primary(), device, device, UINT64_MAX, NULL), invalid,
                 "overflows");
    EXPECT(holds_noise(device, 4 * MIB, 2) && is_noise(host, large, 1));
    FAILS(alloc_dev_mem(primary(), UINT64_MAX - 3), NULL, invalid, "overflows");
    FAILS(alloc_dev_mem(primary(), MIB * MIB), NULL, FERROCU_OUT_OF_MEMORY, "1 TiB on GPU 0");
    LEGACY_FAILS(free_dev_mem(primary(), host), invalid, "cuMemFree");
    EXPECT(current() == NULL);
    free_foreign_memory(device);
    free(host);
}

TEST("nothing to allocate, copy, pin or free is a success with no driver call") {
    CUcontext context = primary();
    const uint64_t calls = ferrocu_sim() ? ferrocu_sim()->calls(NULL) : 0;
    EXPECT(alloc_dev_mem(context, 0) == NULL);
    OK(free_dev_mem(context, NULL));
    OK(transfer_host_to_device(context, NULL, NULL, 0, NULL));
    OK(pin_host_mem_with_cuda(NULL, 0));
    EXPECT_EQ(ferrocu_sim() ? ferrocu_sim()->calls(NULL) : 0, calls);
}

TEST("pinning is portable, refuses an overlap, and can be undone") {
    byte* host = noise(MIB, 1);
    unsigned flags = 0;
    OK(cuCtxPushCurrent(primary()));
    OK(pin_host_mem_with_cuda(host, MIB / 2));
    OK(cuMemHostGetFlags(&flags, host));
    EXPECT(flags & CU_MEMHOSTREGISTER_PORTABLE);
    LEGACY_FAILS(pin_host_mem_with_cuda(host + 100, MIB - 100), FERROCU_ALREADY_REGISTERED,
                 "pinned already");
    LEGACY_FAILS(pin_host_mem_with_cuda(NULL, 1), FERROCU_INVALID_ARGUMENT, "host_ptr");
    EXPECT_EQ(memory_type(host), CU_MEMORYTYPE_HOST);
    OK(cuCtxPopCurrent(NULL));
    OK(ferrocu_unregister(host));
    EXPECT_EQ(memory_type(host), 0);
    REFUSED(ferrocu_unregister(host), FERROCU_INVALID_ARGUMENT, "no registration");
    free(host);
}

TEST("with no current context, pinning uses the live one that initialize_ctx made last") {
    NEEDS_DRIVER(12040);
    byte* host = noise(MIB, 1);
    CUcontext first = NULL;
    CUcontext second = NULL;
    LEGACY_FAILS(pin_host_mem_with_cuda(host, MIB), FERROCU_INVALID_ARGUMENT, "initialize_ctx");
    OK(initialize_ctx(0, &first, 8, NULL, NULL, false));
    OK(initialize_ctx(0, &second, 0, NULL, NULL, false));
    OK(cuCtxPopCurrent(NULL));
    OK(pin_host_mem_with_cuda(host, MIB));
    EXPECT_EQ(pointer_attribute(host, CU_POINTER_ATTRIBUTE_CONTEXT), (uintptr_t)second);
    OK(cuCtxDestroy(second));
    OK(pin_host_mem_with_cuda(host, MIB));
    EXPECT(current() == NULL);
    OK(ferrocu_unregister(host));
    OK(ferrocu_context_destroy(first));
    free(host);
}

/* Stops at the first failure, and gives back all that it took. */
static bool use_and_tidy_up(int sms) {
    static char host[100 * 1024];
    CUcontext context = NULL;
    CUstream stream = NULL;
    void* device = NULL;
    const bool worked = initialize_ctx(0, &context, sms, NULL, NULL, true) == 0 &&
                        initialize_stream(context, &stream, 0) == 0 &&
                        (device = alloc_dev_mem(context, sizeof host)) != NULL &&
                        transfer_host_to_device(context, device, host, sizeof host, NULL) == 0 &&
                        stream_sync(context, stream) == 0;
    OK(ferrocu_sim()->fail(NULL));
    EXPECT(current() == (context != NULL ? context : primary()));
    if (context != NULL) {
        OK(free_dev_mem(context, device));
        OK(stream != NULL ? ferrocu_stream_destroy(stream) : FERROCU_OK);
        OK(ferrocu_context_destroy(context));
    }
    return worked;
}

TEST_ON_MACHINE("whichever driver call fails, the thread is left as found and nothing leaks", "") {
    OK(cuCtxPushCurrent(primary()));
    for (int sms = 0; sms <= (installed_driver() >= 12040 ? 8 : 0); sms += 8) {
        EXPECT(use_and_tidy_up(sms));
        const ferrocu_sim_usage before = ferrocu_sim()->usage();
        int failures = 0;
        for (int call = 1; call < 120; ++call) {
            char fault[16];
            snprintf(fault, sizeof fault, "*:%d", call);
            OK(ferrocu_sim()->fail(fault));
            failures += !use_and_tidy_up(sms);
            EXPECT(current() == primary());
        }
        EXPECT(failures > 10 && failures < 119);
        EXPECT_EQ(ferrocu_sim()->usage().contexts, before.contexts);
        EXPECT_EQ(ferrocu_sim()->usage().streams, before.streams);
        EXPECT_EQ(ferrocu_sim()->usage().device_bytes, before.device_bytes);
    }
}
