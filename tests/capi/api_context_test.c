/* ferrocu.h: GPUs, contexts and streams. */
#include "support.h"

static const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;

TEST("the version and the statuses have names") {
    OK(strcmp(ferrocu_version(), FERROCU_VERSION));
    OK(strcmp(ferrocu_status_name(FERROCU_OK), "FERROCU_OK"));
    OK(strcmp(ferrocu_status_name(FERROCU_OUT_OF_MEMORY), "FERROCU_OUT_OF_MEMORY"));
    OK(strcmp(ferrocu_status_name(FERROCU_OTHER), "FERROCU_OTHER"));
    OK(strcmp(ferrocu_status_name(FERROCU_OTHER + 1), "unknown"));
    OK(strcmp(ferrocu_status_name(-1), "unknown"));
}

TEST("a GPU is described as the driver describes it, and found by what it is called") {
    ferrocu_device_properties is;
    char name[256];
    size_t memory = 0;
    int count = 0;
    int ours = -1;
    OK(ferrocu_device_count(&ours));
    OK(ferrocu_device_get_properties(0, &is));
    OK(cuDeviceGetCount(&count));
    OK(cuDeviceGetName(name, sizeof name, 0));
    OK(cuDeviceTotalMem(&memory, 0));
    EXPECT(ours == count && strcmp(is.name, name) == 0 && is.total_memory == memory);
    EXPECT_EQ(is.sm_count, attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    EXPECT_EQ(is.compute_major, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    EXPECT_EQ(is.compute_minor, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    EXPECT_EQ(is.has_gpu_direct_rdma, attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED));
    EXPECT_EQ(is.has_dma_buf, attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED));
    const char* names[] = {is.uuid, is.pci_address, " cuda:0"};
    for (int i = 0; i < 3; ++i) {
        int found = -1;
        OK(ferrocu_device_find(names[i], &found));
        EXPECT_EQ(found, 0);
    }
    REFUSED(ferrocu_device_find("99", &ours), FERROCU_NO_DEVICE, is.uuid);
    REFUSED(ferrocu_device_get_properties(99, &is), FERROCU_NO_DEVICE, name);
    EXPECT_EQ(ours, count);
}

TEST_ON_MACHINE("a rank gets its GPU, and a stream runs on the GPU of its context",
                "FERROCU_SIM_GPUS=t4,a100,h100 OMPI_COMM_WORLD_LOCAL_RANK=1 LOCAL_RANK "
                "FERROCU_SIM_LEAKS=fail") {
    int device = -1;
    CUcontext context = NULL;
    CUstream stream = NULL;
    void* memory = NULL;
    OK(ferrocu_device_find("rank", &device));
    EXPECT_EQ(device, 1);
    OK(ferrocu_context_primary(device, &context));
    OK(ferrocu_stream_create(context, 0, &stream));
    OK(ferrocu_allocate(stream, 100, &memory));
    EXPECT_EQ(pointer_attribute(memory, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), 1);
    OK(ferrocu_free(stream, memory));
    OK(ferrocu_stream_destroy(stream));
    EXPECT_EQ(ferrocu_sim()->usage().primary_retains, 1);
}

TEST_ON_MACHINE("GPU 0 is not opened to find that its default stream has no work",
                "FERROCU_SIM_GPUS=h100,h100") {
    CUcontext context = NULL;
    CUstream stream = NULL;
    void* pinned = NULL;
    void* device = NULL;
    const ferrocu_piece nothing = {NULL, NULL, 0};
    OK(ferrocu_context_primary(1, &context));
    OK(ferrocu_stream_create(context, 0, &stream));
    OK(ferrocu_allocate_pinned(context, KIB, &pinned));
    OK(ferrocu_allocate(stream, KIB, &device));
    OK(ferrocu_copy(stream, pinned, device, KIB));
    OK(ferrocu_note_use(NULL, pinned));
    OK(ferrocu_stream_wait_for(stream, NULL));
    OK(ferrocu_stream_synchronize(NULL));
    OK(ferrocu_stream_synchronize(CU_STREAM_PER_THREAD));
    OK(ferrocu_copy_batch(NULL, &nothing, 1));
    OK(ferrocu_free(NULL, pinned));
    OK(ferrocu_free(NULL, device));
    OK(ferrocu_stream_destroy(stream));
    EXPECT(!is_open(0) && is_open(1));
    REFUSED(ferrocu_free(NULL, pinned), invalid, "has been freed");

    /* Once other code has opened it, the free comes after its work. */
    byte* target = foreign_memory(KIB);
    void* next = NULL;
    OK(ferrocu_allocate_pinned(context, KIB, &pinned));
    memset(pinned, 1, KIB);
    unsigned* gate = close_gate(primary(), NULL);
    OK(cuCtxPushCurrent(primary()));
    OK(cuMemcpyHtoDAsync(ADDRESS(target), pinned, KIB, NULL));
    OK(cuCtxPopCurrent(NULL));
    OK(ferrocu_free(NULL, pinned));
    OK(ferrocu_allocate_pinned(context, KIB, &next));
    memset(next, 2, KIB);
    open_gate(gate);
    EXPECT(holds_all(target, KIB, 1));
    OK(ferrocu_free(NULL, next));
    free_foreign_memory(target);
}

TEST("a NULL argument is an error") {
    CUcontext context = primary();
    CUstream stream = NULL;
    ferrocu_pool_usage usage;
    void* pointer = NULL;
    unsigned sms = 8;
    uint64_t offset = 0;
    int number = 0;
    REFUSED(ferrocu_device_count(NULL), invalid, "count");
    REFUSED(ferrocu_device_find(NULL, &number), invalid, "name");
    REFUSED(ferrocu_device_find("0", NULL), invalid, "device");
    REFUSED(ferrocu_device_get_properties(0, NULL), invalid, "properties");
    REFUSED(ferrocu_context_primary(0, NULL), invalid, "context");
    REFUSED(ferrocu_context_create(0, NULL), invalid, "context");
    REFUSED(ferrocu_context_partition(0, NULL, 1, &context), invalid, "sm_counts");
    REFUSED(ferrocu_context_partition(0, &sms, 1, NULL), invalid, "contexts");
    REFUSED(ferrocu_context_synchronize(NULL), invalid, "context");
    REFUSED(ferrocu_stream_create(NULL, 0, &stream), invalid, "context");
    REFUSED(ferrocu_stream_create(context, 0, NULL), invalid, "use stream");
    REFUSED(ferrocu_allocate(NULL, 1, NULL), invalid, "pointer");
    REFUSED(ferrocu_allocate_pinned(NULL, 1, &pointer), invalid, "context");
    REFUSED(ferrocu_allocate_pinned(context, 1, NULL), invalid, "pointer");
    REFUSED(ferrocu_allocate_rdma(NULL, 1, &pointer), invalid, "context");
    REFUSED(ferrocu_allocate_rdma(context, 1, NULL), invalid, "pointer");
    REFUSED(ferrocu_allocate_rdma_pinned(NULL, 1, &pointer), invalid, "context");
    REFUSED(ferrocu_allocate_rdma_pinned(context, 1, NULL), invalid, "pointer");
    REFUSED(ferrocu_note_use(NULL, NULL), invalid, "pointer");
    REFUSED(ferrocu_pool_get_usage(NULL, &usage), invalid, "context");
    REFUSED(ferrocu_pool_get_usage(context, NULL), invalid, "usage");
    REFUSED(ferrocu_pool_trim(NULL), invalid, "context");
    REFUSED(ferrocu_register(NULL, &number, 1), invalid, "context");
    REFUSED(ferrocu_register(context, NULL, 1), invalid, "host_pointer");
    REFUSED(ferrocu_export_dma_buf(NULL, 1, &number, &offset), invalid, "pointer");
    REFUSED(ferrocu_export_dma_buf(&number, 1, NULL, &offset), invalid, "descriptor");
    REFUSED(ferrocu_export_dma_buf(&number, 1, &number, NULL), invalid, "offset");
    REFUSED(ferrocu_copy(NULL, NULL, &number, 1), invalid, "source");
    REFUSED(ferrocu_copy(NULL, &number, NULL, 1), invalid, "destination");
    REFUSED(ferrocu_fill(NULL, NULL, 1, &number, 1), invalid, "destination");
    REFUSED(ferrocu_fill(NULL, &number, 1, NULL, 1), invalid, "value");
}

TEST_IN_NEW_PROCESS("with no driver, the prefixed functions fail and say so",
                    "FERROCU_DRIVER=/no/such/libcuda.so.1") {
    int number = 0;
    CUcontext context = NULL;
    CUstream stream = (CUstream)&number;
    void* pointer = NULL;
    REFUSED(ferrocu_device_count(&number), FERROCU_NO_DRIVER, "/no/such");
    REFUSED(ferrocu_context_primary(0, &context), FERROCU_NO_DRIVER, "/no/such");
    REFUSED(ferrocu_stream_synchronize(NULL), FERROCU_NO_DRIVER, "/no/such");
    REFUSED(ferrocu_stream_destroy(stream), FERROCU_NO_DRIVER, "/no/such");
    REFUSED(ferrocu_allocate(NULL, 1, &pointer), FERROCU_NO_DRIVER, "/no/such");
    REFUSED(ferrocu_free(NULL, &number), FERROCU_NO_DRIVER, "/no/such");
    REFUSED(ferrocu_copy(NULL, &number, &pointer, 1), FERROCU_NO_DRIVER, "/no/such");
}

TEST("the primary context is the driver's, and no context is made current") {
    CUcontext context = NULL;
    OK(ferrocu_context_primary(0, &context));
    EXPECT(context == primary());
    OK(ferrocu_context_create(0, &context));
    EXPECT(context != primary() && current() == NULL);
    OK(ferrocu_context_synchronize(context));
    OK(ferrocu_context_destroy(context));
    REFUSED(ferrocu_context_create(99, &context), FERROCU_NO_DEVICE, "99");
}

TEST("partitions report their sizes, and their memory outlives them") {
    NEEDS_DRIVER(12040);
    unsigned sms[] = {9, 33};
    unsigned too_many[] = {(unsigned)attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) - 8, 32};
    CUcontext parts[] = {NULL, NULL};
    REFUSED(ferrocu_context_partition(0, too_many, 2, parts), invalid, "too few");
    EXPECT(too_many[1] == 32 && parts[0] == NULL);
    OK(ferrocu_context_partition(0, sms, 2, parts));
    EXPECT(sms[0] == 8 && sms[1] == 32 && current() == NULL);
    for (int i = 0; i < 2; ++i) {
        CUdevResource held;
        CUstream stream = NULL;
        void* memory = NULL;
        OK(cuCtxGetDevResource(parts[i], &held, CU_DEV_RESOURCE_TYPE_SM));
        EXPECT_EQ(held.sm.smCount, sms[i]);
        OK(ferrocu_stream_create(parts[i], 0, &stream));
        OK(ferrocu_allocate(stream, MIB, &memory));
        OK(ferrocu_fill(stream, memory, MIB, "x", 1));
        OK(ferrocu_context_destroy(parts[i]));
        EXPECT(holds_all(memory, MIB, 'x'));
        OK(ferrocu_free(NULL, memory));
    }
}

TEST_ON_MACHINE("a context takes its streams and memory with it, whoever destroys it",
                "FERROCU_SIM_LEAKS=fail") {
    for (int round = 0; round < 4; ++round) {
        CUcontext context = NULL;
        CUstream stream = NULL;
        void* device = NULL;
        void* pinned = NULL;
        OK(ferrocu_context_create(0, &context));
        OK(ferrocu_stream_create(context, 0, &stream));
        OK(ferrocu_allocate(stream, MIB, &device));
        OK(ferrocu_allocate_pinned(context, MIB, &pinned));
        OK(ferrocu_copy(stream, device, pinned, MIB));
        OK(round % 2 == 0 ? (int)ferrocu_context_destroy(context) : (int)cuCtxDestroy(context));
        REFUSED(ferrocu_free(NULL, device), invalid, "has been freed");
        EXPECT_EQ(ferrocu_sim()->usage().device_bytes, 0);
        EXPECT_EQ(ferrocu_sim()->usage().pinned_bytes, 0);
        EXPECT_EQ(ferrocu_sim()->usage().streams, 0);
    }
}

TEST("a stream waits for another, ours or not, and the host does not") {
    CUstream ours = NULL;
    CUstream theirs = foreign_stream(primary());
    void* pinned = NULL;
    int priority = 0;
    OK(ferrocu_stream_create(primary(), -1, &ours));
    OK(cuStreamGetPriority(ours, &priority));
    EXPECT_EQ(priority, -1);
    OK(ferrocu_allocate_pinned(primary(), 64, &pinned));
    for (char turn = 0; turn < 2; ++turn) {
        CUstream first = turn ? ours : theirs;
        CUstream second = turn ? theirs : ours;
        unsigned* gate = close_gate(primary(), first);
        OK(ferrocu_fill(first, pinned, 64, &turn, 1));
        OK(ferrocu_stream_wait_for(second, first));
        EXPECT_EQ(cuStreamQuery(second), CUDA_ERROR_NOT_READY);
        open_gate(gate);
        OK(ferrocu_stream_synchronize(second));
        EXPECT(is_all(pinned, 64, turn));
    }
    OK(ferrocu_free(ours, pinned));
    OK(ferrocu_stream_destroy(ours));
    OK(ferrocu_stream_destroy(theirs));
}
