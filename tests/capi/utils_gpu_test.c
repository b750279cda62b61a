/* cuda_utils.h: choosing the GPU and asking about it. */
#include "support.h"

#include <cuda_utils.h>

#include <pthread.h>

static int started(int numnode, int mynode, const int* devices, int ndevices) {
    CUdevice active = -1;
    OK(start_gpu(numnode, mynode, devices, ndevices));
    OK(cuCtxGetDevice(&active));
    EXPECT_EQ(get_gpu_ind(), active);
    return active;
}

TEST("the GPU's limits are the driver's") {
    const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    const int3 blocks = get_max_nblock();
    EXPECT(blocks.x == 0x7fffffff && blocks.y == 65535 && blocks.z == 65535);
    EXPECT_EQ(get_max_nthread(), 1024);
    EXPECT_EQ(get_max_shmem_size(), 48 * KIB);
    EXPECT_EQ(get_major(), major);
    EXPECT_EQ(get_cuda_arch(), major * 100 + minor * 10);
    EXPECT_EQ(read_CUDA_ARCH(), get_cuda_arch());
    EXPECT(has_stream_priorities());

    const int low = low_stream_priority();
    const int high = high_stream_priority();
    int least = 1;
    int greatest = 1;
    EXPECT(current() == NULL);
    OK(cuCtxPushCurrent(primary()));
    OK(cuCtxGetStreamPriorityRange(&least, &greatest));
    EXPECT(low == least && high == greatest && high < low);
}

TEST_ON_MACHINE("start_gpu takes the rank's entry, or deals ranks over the strongest GPUs",
                "FERROCU_SIM_GPUS=a100,h100,l4,h100,rtx5090 FERROCU_SIM_LEAKS=fail") {
    const int dealt[] = {4, 1, 3, 2, 0, 4, 1};
    const int architectures[] = {800, 900, 890, 900, 1200};
    /* More ranks than GPUs: the list is indexed by rank alone. */
    const int list[] = {0, 0, 2, 1, 3, 3, 2};
    EXPECT_EQ(get_gpu_ind(), -1);
    for (int rank = 0; rank < 7; ++rank) {
        EXPECT_EQ(started(7, rank, NULL, 0), dealt[rank]);
        EXPECT_EQ(get_cuda_arch(), architectures[dealt[rank]]);
        EXPECT_EQ(started(7, rank, list, 6), dealt[rank]);
        EXPECT_EQ(started(7, rank, list, 7), list[rank]);
        EXPECT_EQ(get_major(), architectures[list[rank]] / 100);
    }
    EXPECT_EQ(started(1, 3, NULL, 0), dealt[3]);
    EXPECT_EQ(started(3, 5, list, 3), list[2]);
    void* array = NULL;
    OK(allocate_T(&array, 1, 1));
    EXPECT_EQ(pointer_attribute(array, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), 2);
    OK(deallocate_T(&array));
}

static void* ask_of_an_a100(void* unused) {
    EXPECT(get_major() == 8 && get_cuda_arch() == 800 && read_CUDA_ARCH() == 800);
    EXPECT(high_stream_priority() < low_stream_priority() && current() == NULL);
    return unused;
}

TEST_ON_MACHINE("the getters answer for start_gpu's GPU on every thread, and open no other",
                "FERROCU_SIM_GPUS=t4,a100") {
    pthread_t other;
    EXPECT_EQ(started(1, 0, NULL, 0), 1);
    OK(pthread_create(&other, NULL, ask_of_an_a100, NULL));
    OK(pthread_join(other, NULL));
    EXPECT(!is_open(0));
    OK(cuDevicePrimaryCtxReset(1));
    OK(stop_gpu());
    EXPECT(!is_open(1) && get_gpu_ind() == -1);
    OK(cuCtxSetCurrent(NULL));
    EXPECT_EQ(get_cuda_arch(), 750);
}

TEST("start_gpu refuses a rank or a GPU that is not there") {
    const int list[] = {0, 99};
    LEGACY_FAILS(start_gpu(2, -1, NULL, 0), FERROCU_INVALID_ARGUMENT, "rank -1");
    LEGACY_FAILS(start_gpu(0, 0, NULL, 0), FERROCU_INVALID_ARGUMENT, "of 0");
    LEGACY_FAILS(start_gpu(2, 0, NULL, 2), FERROCU_INVALID_ARGUMENT, "devices");
    LEGACY_FAILS(start_gpu(2, 0, list, -1), FERROCU_INVALID_ARGUMENT, "negative");
    LEGACY_FAILS(start_gpu(2, 1, list, 2), FERROCU_NO_DEVICE, "the GPUs are 0 (");
    EXPECT(get_gpu_ind() == -1 && current() == NULL);
}

TEST("stop_gpu waits for the GPU, and leaves others' memory alone") {
    const int list[] = {0};
    CUstream stream = foreign_stream(primary());
    byte* others = foreign_memory(MIB);
    void* pinned = NULL;
    put_noise(others, MIB, 1);
    EXPECT_EQ(started(1, 0, list, 1), 0);
    OK(allocate_host_T(&pinned, 1, MIB));
    OK(copy_DtoH_async_T(others, pinned, 1, stream, MIB));
    OK(stop_gpu());
    EXPECT(get_gpu_ind() == -1 && is_noise(pinned, MIB, 1) && holds_noise(others, MIB, 1));
    OK(stop_gpu());
    OK(deallocate_host_T(&pinned));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(others);
}

TEST_IN_NEW_PROCESS("with no driver, questions about the GPU fail, and ranges still work",
                    "FERROCU_DRIVER=/no/such/libcuda.so.1") {
    int (*const questions[])(void) = {get_max_nthread,     get_max_shmem_size, get_major,
                                      get_cuda_arch,       read_CUDA_ARCH,     low_stream_priority,
                                      high_stream_priority};
    void* array = NULL;
    for (size_t i = 0; i < sizeof questions / sizeof *questions; ++i) {
        LEGACY_FAILS(questions[i](), FERROCU_NO_DRIVER, "/no/such");
    }
    LEGACY_FAILS(get_max_nblock().y, FERROCU_NO_DRIVER, "/no/such");
    FAILS(has_stream_priorities(), false, FERROCU_NO_DRIVER, "/no/such");
    LEGACY_FAILS(start_gpu(1, 0, NULL, 0), FERROCU_NO_DRIVER, "/no/such");
    LEGACY_FAILS(allocate_T(&array, 1, 1), FERROCU_NO_DRIVER, "/no/such");
    OK(stop_gpu());
    OK(gpu_range_start("step"));
    OK(gpu_range_stop());
    LEGACY_FAILS(gpu_range_start(NULL), FERROCU_INVALID_ARGUMENT, "name");
}

static void make_ranges(void) {
    const char* names[] = {"a", "b", "c", "d"};
    OK(gpu_range_start("outer"));
    for (int i = 0; i < 4; ++i) {
        OK(gpu_range_start(names[i]));
        OK(gpu_range_stop());
    }
    OK(gpu_range_stop());
}

TEST_IN_NEW_PROCESS("a profiler sees nested ranges: red, green, blue and magenta in turn", "") {
    OK(setenv("NVTX_INJECTION64_PATH", built_path("tests/trace/trace_recorder.so"), 1));
    OK(strcmp(output_of(make_ranges),
              "push 0 [outer] ffff0000\npush 1 [a] ff00ff00\npop 1\npush 1 [b] ff0000ff\npop 1\n"
              "push 1 [c] ffff00ff\npop 1\npush 1 [d] ffff0000\npop 1\npop 0\n"));
}
