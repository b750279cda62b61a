/* cuda_drv.h: contexts, partitions and streams. */
#include "support.h"

#include <cuda_drv.h>

#include <pthread.h>

static int sm_count(void) {
    return attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

static int granted(int device, int wanted) {
    CUcontext context = NULL;
    int used = 0;
    OK(initialize_ctx(device, &context, wanted, NULL, &used, false));
    OK(ferrocu_context_destroy(context));
    return used;
}

TEST("get_dev_attribute gives the driver's answer") {
    int value = 0;
    OK(initialize_drv());
    OK(get_dev_attribute(&value, 0, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    EXPECT_EQ(value, sm_count());
    LEGACY_FAILS(get_dev_attribute(&value, 99, CU_DEVICE_ATTRIBUTE_WARP_SIZE), FERROCU_NO_DEVICE,
                 "99");
    LEGACY_FAILS(get_dev_attribute(&value, 0, (CUdevice_attribute)0), FERROCU_INVALID_ARGUMENT,
                 "attribute 0");
    EXPECT_EQ(value, sm_count());
}

TEST("a whole GPU is a new spinning context, left current whatever to_set says") {
    const int counts[] = {0, -5, sm_count()};
    OK(cuCtxPushCurrent(primary()));
    for (int i = 0; i < 3; ++i) {
        CUcontext context = NULL;
        int total = 0;
        int used = 0;
        unsigned flags = 0;
        OK(initialize_ctx(0, &context, counts[i], &total, &used, i == 1));
        EXPECT(current() == context && context != primary());
        EXPECT(total == sm_count() && used == total);
        OK(cuCtxGetFlags(&flags));
        EXPECT_EQ(flags & (CU_CTX_SCHED_MASK | CU_CTX_MAP_HOST),
                  CU_CTX_SCHED_SPIN | CU_CTX_MAP_HOST);
        OK(i == 0 ? (int)cuCtxDestroy(context) : (int)ferrocu_context_destroy(context));
        EXPECT(current() == primary());
    }
}

TEST("a partition is pushed only if to_set, and has the SMs that used_sms says") {
    NEEDS_DRIVER(12040);
    OK(cuCtxPushCurrent(primary()));
    for (int to_set = 0; to_set < 2; ++to_set) {
        CUcontext context = NULL;
        CUdevResource sms;
        int total = 0;
        int used = 0;
        OK(initialize_ctx(0, &context, 20, &total, &used, to_set));
        EXPECT(current() == (to_set ? context : primary()));
        EXPECT_EQ(total, sm_count());
        EXPECT_EQ(used, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9 ? 16 : 20);
        OK(cuCtxGetDevResource(context, &sms, CU_DEV_RESOURCE_TYPE_SM));
        EXPECT_EQ(sms.sm.smCount, used);
        OK(ferrocu_context_destroy(context));
        EXPECT(current() == primary());
    }
}

static void check_steps(void) {
    /* A V100, an A100, an H100 and a B200. */
    const int wanted[] = {1, 7, 20, 79};
    const int least_on_a100 = installed_driver() >= 13010 && CUDA_VERSION >= 13000 ? 2 : 4;
    const int given[][4] = {
        {2, 6, 20, 78}, {least_on_a100, 6, 20, 78}, {8, 8, 16, 72}, {8, 8, 16, 72}};
    for (int device = 0; device < 4; ++device) {
        for (int i = 0; i < 4; ++i) {
            EXPECT_EQ(granted(device, wanted[i]), given[device][i]);
        }
    }
    EXPECT_EQ(granted(2, 131), 128);
    EXPECT_EQ(granted(2, 1000), 132);
}

TEST_ON_MACHINE("each architecture has its own step", "FERROCU_SIM_GPUS=v100,a100,h100,b200") {
    NEEDS_DRIVER(12040);
    check_steps();
}

TEST_ON_MACHINE("the steps are the same on a driver that does not tell them",
                "FERROCU_SIM_GPUS=v100,a100,h100,b200 FERROCU_SIM_DRIVER=12.4") {
    check_steps();
}

TEST_ON_MACHINE("a driver without partitions says which one is needed", "FERROCU_SIM_DRIVER=12.0") {
    CUcontext context = NULL;
    LEGACY_FAILS(initialize_ctx(0, &context, 16, NULL, NULL, true), FERROCU_UNSUPPORTED, "12.4");
    EXPECT(context == NULL && current() == NULL);
    EXPECT_EQ(granted(0, 0), 132);
}

/* Marks each SM that runs a block. Each block lingers, so that all SMs get one. */
static const char mark_sms_ptx[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                                   ".visible .entry mark_sms(.param .u64 seen) {\n"
                                   ".reg .u32 %sm, %one; .reg .u64 %base, %at;\n"
                                   "ld.param.u64 %base, [seen]; mov.u32 %sm, %smid;\n"
                                   "mad.wide.u32 %at, %sm, 4, %base; mov.u32 %one, 1;\n"
                                   "st.u32 [%at], %one; nanosleep.u32 20000; ret; }\n";

enum { most_sms = 256 };

static void mark_sms(const ferrocu_sim_launch* launch, void** arguments) {
    unsigned* seen =
        ferrocu_sim()->host_pointer(*(CUdeviceptr*)arguments[0], most_sms * sizeof *seen);
    for (unsigned i = 0; i < launch->sm_count; ++i) {
        seen[launch->sms[i]] = 1;
    }
}

/* Opens a partition, adds it to the users of each SM that it runs on, and gives the most users. */
static unsigned open_and_count(CUcontext* context, int wanted, unsigned* users) {
    const size_t sizes[] = {sizeof(CUdeviceptr)};
    if (ferrocu_sim() != NULL) {
        ferrocu_sim()->define_kernel("mark_sms", mark_sms, sizes, 1);
    }
    unsigned seen[most_sms];
    byte* marks = foreign_memory(sizeof seen);
    void* arguments[] = {&marks};
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    int used = 0;
    OK(initialize_ctx(0, context, wanted, NULL, &used, true));
    OK(cuModuleLoadData(&module, mark_sms_ptx));
    OK(cuModuleGetFunction(&kernel, module, "mark_sms"));
    OK(cuMemsetD8(ADDRESS(marks), 0, sizeof seen));
    OK(cuLaunchKernel(kernel, 2048, 1, 1, 256, 1, 1, 0, NULL, arguments, NULL));
    OK(transfer_device_to_host(*context, seen, marks, sizeof seen, NULL));
    OK(cuModuleUnload(module));
    OK(cuCtxPopCurrent(NULL));
    free_foreign_memory(marks);

    unsigned most = 0;
    for (int sm = 0; sm < most_sms; ++sm) {
        used -= (int)seen[sm];
        users[sm] += seen[sm];
        most = users[sm] > most ? users[sm] : most;
    }
    EXPECT_EQ(used, 0);
    return most;
}

TEST("successive partitions get their own SMs while enough are free, and then overlap") {
    NEEDS_DRIVER(12040);
    CUcontext parts[4];
    unsigned users[most_sms] = {0};
    unsigned users_of_first_two[most_sms];
    const int size = sm_count() / 3 - 4;
    EXPECT_EQ(open_and_count(&parts[0], size, users), 1);
    EXPECT_EQ(open_and_count(&parts[1], size, users), 1);
    memcpy(users_of_first_two, users, sizeof users);
    EXPECT_EQ(open_and_count(&parts[2], size, users), 1);
    OK(ferrocu_context_destroy(parts[2]));
    EXPECT_EQ(open_and_count(&parts[2], size, users_of_first_two), 1);
    EXPECT_EQ(open_and_count(&parts[3], size, users_of_first_two), 2);
    for (int i = 0; i < 4; ++i) {
        OK(ferrocu_context_destroy(parts[i]));
    }
}

TEST("initialize_ctx refuses a NULL output and an absent GPU") {
    CUcontext context = NULL;
    LEGACY_FAILS(initialize_ctx(0, NULL, 0, NULL, NULL, true), FERROCU_INVALID_ARGUMENT, "ctx");
    LEGACY_FAILS(initialize_ctx(99, &context, 0, NULL, NULL, true), FERROCU_NO_DEVICE,
                 "the GPUs are 0 (");
    LEGACY_FAILS(initialize_ctx(-1, &context, 8, NULL, NULL, true), FERROCU_NO_DEVICE, "-1");
    EXPECT(context == NULL && current() == NULL);
}

TEST("only contexts and streams that can be destroyed are") {
    REFUSED(ferrocu_context_destroy(NULL), FERROCU_INVALID_ARGUMENT, "null");
    REFUSED(ferrocu_context_destroy(primary()), FERROCU_INVALID_ARGUMENT, "did not make it");
    REFUSED(ferrocu_stream_destroy(NULL), FERROCU_INVALID_ARGUMENT, "default stream");
    REFUSED(ferrocu_stream_destroy(CU_STREAM_LEGACY), FERROCU_INVALID_ARGUMENT, "default stream");
}

TEST("streams are non-blocking, with their priority and in their context") {
    NEEDS_DRIVER(12040);
    CUcontext contexts[] = {primary(), NULL};
    OK(initialize_ctx(0, &contexts[1], 8, NULL, NULL, false));
    for (int i = 0; i < 2; ++i) {
        CUstream stream = NULL;
        CUcontext home = NULL;
        unsigned flags = 0;
        int priority = 0;
        OK(initialize_stream(contexts[i], &stream, -1));
        OK(stream_sync(contexts[i], stream));
        OK(stream_sync(contexts[i], NULL));
        EXPECT(current() == NULL);
        OK(cuCtxPushCurrent(primary()));
        OK(cuStreamGetFlags(stream, &flags));
        OK(cuStreamGetPriority(stream, &priority));
        CUgreenCtx green = NULL;
        OK(cuStreamGetGreenCtx(stream, &green));
        OK(green != NULL ? cuCtxFromGreenCtx(&home, green) : cuStreamGetCtx(stream, &home));
        OK(cuCtxPopCurrent(NULL));
        EXPECT(flags == CU_STREAM_NON_BLOCKING && priority == -1 && home == contexts[i]);
        OK(ferrocu_stream_destroy(stream));
    }
    OK(ferrocu_context_destroy(contexts[1]));
}

static void* use_partition(void* context) {
    CUstream stream = NULL;
    void* memory = alloc_dev_mem(context, 64);
    char bytes[64] = "";
    const bool worked = initialize_stream(context, &stream, 0) == 0 &&
                        transfer_host_to_device(context, memory, bytes, 64, &stream) == 0 &&
                        stream_sync(context, stream) == 0 && free_dev_mem(context, memory) == 0 &&
                        ferrocu_stream_destroy(stream) == FERROCU_OK;
    return worked ? context : NULL;
}

TEST("a partition that is current on one thread serves another") {
    NEEDS_DRIVER(12050);
    CUcontext context = NULL;
    pthread_t thread;
    void* result = NULL;
    OK(initialize_ctx(0, &context, 8, NULL, NULL, true));
    OK(pthread_create(&thread, NULL, use_partition, context));
    OK(pthread_join(thread, &result));
    EXPECT(result == context);
    OK(ferrocu_context_destroy(context));
}

TEST("a destroyed context is an error") {
    /* A real driver may give its handle to another context, or crash. */
    NEEDS_SIMULATOR()
    CUcontext context = NULL;
    CUstream stream = NULL;
    OK(initialize_ctx(0, &context, 0, NULL, NULL, true));
    OK(cuCtxDestroy(context));
    LEGACY_FAILS(initialize_stream(context, &stream, 0), FERROCU_EXPIRED, "destroyed");
    LEGACY_FAILS(stream_sync(context, NULL), FERROCU_EXPIRED, "destroyed");
    FAILS(alloc_dev_mem(context, 1), NULL, FERROCU_EXPIRED, "destroyed");
    REFUSED(ferrocu_context_destroy(context), FERROCU_EXPIRED, "destroyed");
    EXPECT(current() == NULL);
}
