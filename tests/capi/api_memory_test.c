/* ferrocu.h: memory, copies and fills. */
#include "support.h"

#include <pthread.h>
#include <unistd.h>

static const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;

static CUstream new_stream(void) {
    CUstream stream = NULL;
    OK(ferrocu_stream_create(primary(), 0, &stream));
    return stream;
}

static byte* pooled(CUstream stream, size_t bytes) {
    void* memory = NULL;
    OK(ferrocu_allocate(stream, bytes, &memory));
    return memory;
}

static byte* pinned(size_t bytes) {
    void* memory = NULL;
    OK(ferrocu_allocate_pinned(primary(), bytes, &memory));
    return memory;
}

static ferrocu_pool_usage usage(void) {
    ferrocu_pool_usage now = {0, 0, 0, 0};
    OK(ferrocu_pool_get_usage(primary(), &now));
    return now;
}

TEST("the pool reuses what is freed, keeps accounts, and can be trimmed") {
    CUstream stream = new_stream();
    byte* first = pooled(stream, 40 * MIB);
    EXPECT(memory_type(first) == CU_MEMORYTYPE_DEVICE && ADDRESS(first) % 256 == 0);
    EXPECT(usage().live >= 40 * MIB && usage().reserved == usage().live + usage().cached);
    OK(ferrocu_free(stream, first));
    EXPECT(usage().live == 0 && usage().peak >= 40 * MIB && usage().cached >= 40 * MIB);
    EXPECT(pooled(stream, 40 * MIB) == first);
    OK(ferrocu_free(stream, first));
    OK(ferrocu_stream_destroy(stream));

    byte* host = pinned(8 * MIB);
    OK(ferrocu_free(NULL, host));
    EXPECT_EQ(memory_type(host), CU_MEMORYTYPE_HOST);
    OK(ferrocu_context_synchronize(primary()));
    OK(ferrocu_pool_trim(primary()));
    EXPECT(usage().reserved == 0 && memory_type(host) == 0 && current() == NULL);
}

TEST("nothing is NULL, too much is an error, and only our own memory can be freed") {
    byte* theirs = foreign_memory(64);
    byte* ours = pooled(NULL, 64);
    void* output = &output;
    EXPECT(pooled(NULL, 0) == NULL && pinned(0) == NULL);
    OK(ferrocu_free(NULL, NULL));
    REFUSED(ferrocu_allocate(NULL, SIZE_MAX - 3, &output), invalid, "overflows");
    REFUSED(ferrocu_allocate(NULL, MIB * MIB, &output), FERROCU_OUT_OF_MEMORY, "1 TiB");
    EXPECT(output == &output);
    REFUSED(ferrocu_free(NULL, theirs), invalid, "did not allocate");
    REFUSED(ferrocu_note_use(NULL, theirs), invalid, "did not allocate");
    REFUSED(ferrocu_free(NULL, ours + 1), invalid, "not the start");
    OK(ferrocu_note_use(NULL, ours + 63));
    OK(ferrocu_free(NULL, ours));
    REFUSED(ferrocu_free(NULL, ours), invalid, "has been freed");
    free_foreign_memory(theirs);
}

/* How the stalled stream's use of the memory becomes known. */
enum { by_our_copy, by_a_note, by_the_free, ways };

TEST("freed memory is not reused while another stream has work for it") {
    CUstream home = new_stream();
    CUstream stalled = foreign_stream(primary());
    byte* result = foreign_memory(MIB);
    OK(cuCtxPushCurrent(primary()));
    OK(ferrocu_free(home, pooled(home, 8 * MIB)));
    for (int way = 0; way < ways; ++way) {
        byte* memory = pooled(home, MIB);
        OK(ferrocu_fill(home, memory, MIB, &way, 1));
        OK(ferrocu_stream_synchronize(home));
        unsigned* gate = close_gate(primary(), stalled);
        OK(way == by_our_copy
               ? (int)ferrocu_copy(stalled, memory, result, MIB)
               : (int)cuMemcpyDtoDAsync(ADDRESS(result), ADDRESS(memory), MIB, stalled));
        OK(way == by_a_note ? ferrocu_note_use(stalled, memory) : FERROCU_OK);
        OK(ferrocu_free(way == by_the_free ? stalled : home, memory));
        byte* next = pooled(home, MIB);
        OK(ferrocu_fill(home, next, MIB, "x", 1));
        EXPECT(next != memory || cuStreamQuery(home) == CUDA_ERROR_NOT_READY);
        open_gate(gate);
        OK(ferrocu_context_synchronize(primary()));
        EXPECT(holds_all(result, MIB, way));
        OK(ferrocu_free(home, next));
    }
    OK(ferrocu_stream_destroy(home));
    OK(cuStreamDestroy(stalled));
    free_foreign_memory(result);
}

TEST("a pinned source that is freed under its upload still arrives") {
    CUstream stream = new_stream();
    byte* device = pooled(stream, KIB);
    byte* source = pinned(KIB);
    unsigned* gate = close_gate(primary(), stream);
    OK(ferrocu_copy(stream, source, device, KIB));
    memset(source, 1, KIB);
    OK(ferrocu_free(NULL, source));
    byte* next = pinned(KIB);
    memset(next, 2, KIB);
    open_gate(gate);
    OK(ferrocu_stream_synchronize(stream));
    EXPECT(holds_all(device, KIB, 1));
    REFUSED(ferrocu_unregister(next), invalid, "ferrocu_free");
    OK(ferrocu_free(stream, next));
    OK(ferrocu_free(stream, device));
    OK(ferrocu_stream_destroy(stream));
}

TEST("a copy goes between any two kinds of memory") {
    enum { kinds = 6 };
    const size_t bytes = MIB + 5;
    CUstream stream = new_stream();
    CUdeviceptr managed = 0;
    OK(cuCtxPushCurrent(primary()));
    OK(cuMemAllocManaged(&managed, 2 * bytes, CU_MEM_ATTACH_GLOBAL));
    OK(cuCtxPopCurrent(NULL));
    byte* memory[kinds] = {noise(2 * bytes, 0),       noise(2 * bytes, 0),
                           pinned(2 * bytes),         pooled(stream, 2 * bytes),
                           foreign_memory(2 * bytes), (byte*)(uintptr_t)managed};
    OK(ferrocu_register(primary(), memory[1], 2 * bytes));
    EXPECT_EQ(memory_type(memory[1]), CU_MEMORYTYPE_HOST);
    for (unsigned pair = 0; pair < kinds * kinds; ++pair) {
        byte* from = memory[pair / kinds];
        byte* to = memory[pair % kinds] + bytes;
        byte* host = noise(bytes, pair);
        OK(ferrocu_copy(stream, host, from, bytes));
        memset(host, 0, bytes);
        OK(ferrocu_copy(stream, from, to, bytes));
        OK(ferrocu_copy(stream, to, host, bytes));
        EXPECT(is_noise(host, bytes, pair));
        free(host);
    }
    OK(ferrocu_unregister(memory[1]));
    free(memory[0]);
    free(memory[1]);
    OK(ferrocu_free(stream, memory[2]));
    OK(ferrocu_free(stream, memory[3]));
    free_foreign_memory(memory[4]);
    free_foreign_memory(memory[5]);
    OK(ferrocu_stream_destroy(stream));
}

TEST("a fill repeats a value of any size, and nothing runs past a buffer") {
    const char value[] = "abcdefghijkl";
    char result[1201] = "";
    byte* ours = pooled(NULL, 1200);
    byte* theirs = foreign_memory(2 * MIB);
    for (size_t size = 1; size <= 12; size += size < 4 ? 1 : 4) {
        OK(ferrocu_fill(NULL, ours, 1200 / size, value, size));
        OK(ferrocu_copy(NULL, ours, result, 1200));
        EXPECT(memcmp(result, value, size) == 0 && memcmp(result, result + size, 1200 - size) == 0);
    }
    REFUSED(ferrocu_fill(NULL, ours, 101, value, 12), invalid, "ends after 1200");
    REFUSED(ferrocu_fill(NULL, theirs, MIB, value, 12), invalid, "one allocation");
    REFUSED(ferrocu_fill(NULL, result, 1, value, 1), invalid, "one allocation");
    REFUSED(ferrocu_fill(NULL, ours, SIZE_MAX / 4 + 2, value, 4), invalid, "overflows");
    REFUSED(ferrocu_copy(NULL, result, ours + 1, 1200), invalid, "ends after 1199");
    REFUSED(ferrocu_copy(NULL, ours, ours + 1, 2), invalid, "overlap");
    OK(ferrocu_fill(NULL, NULL, 0, NULL, 4));
    OK(ferrocu_copy(NULL, NULL, NULL, 0));
    OK(ferrocu_free(NULL, ours));
    free_foreign_memory(theirs);
}

TEST("copies and fills join the caller's capture, on our stream or its own") {
    CUstream streams[] = {new_stream(), foreign_stream(primary())};
    OK(cuCtxPushCurrent(primary()));
    for (int i = 0; i < 2; ++i) {
        byte* device = pooled(streams[i], 200);
        byte host[100] = {0};
        begin_capture(streams[i]);
        OK(ferrocu_fill(streams[i], device, 100, "x", 1));
        OK(ferrocu_copy(streams[i], host, device + 100, 100));
        REFUSED(ferrocu_stream_synchronize(streams[i]), FERROCU_CAPTURE, "captured");
        memset(host, 'x', 100);
        run_capture(streams[i]);
        EXPECT(holds_all(device, 200, 'x'));
        OK(ferrocu_free(streams[i], device));
        OK(ferrocu_stream_destroy(streams[i]));
    }
}

TEST("RDMA memory is exported as whole pages and an offset") {
    if (!attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) {
        skip_case("the GPU lacks dma-buf");
        return;
    }
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void* memory = NULL;
    int descriptor = -1;
    uint64_t offset = 0;
    OK(ferrocu_allocate_rdma(primary(), 2 * MIB - 1, &memory));
    EXPECT_EQ(pointer_attribute(memory, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 1);
    OK(ferrocu_export_dma_buf((byte*)memory + page + 100, page, &descriptor, &offset));
    EXPECT(offset == 100 && lseek(descriptor, 0, SEEK_END) == (off_t)(2 * page));
    OK(close(descriptor));
    REFUSED(ferrocu_export_dma_buf(memory, 2 * MIB + 1, &descriptor, &offset), invalid, "ends");
    REFUSED(ferrocu_export_dma_buf(&offset, 8, &descriptor, &offset), invalid, "not device memory");
    OK(ferrocu_free(NULL, memory));
}

static void* churn(void* seed) {
    CUstream stream = NULL;
    bool worked = ferrocu_stream_create(primary(), 0, &stream) == FERROCU_OK;
    for (size_t i = 1; i <= 100 && worked; ++i) {
        void* memory = NULL;
        char last = 0;
        worked = ferrocu_allocate(stream, 100 * i, &memory) == FERROCU_OK &&
                 ferrocu_fill(stream, memory, 100 * i, seed, 1) == FERROCU_OK &&
                 ferrocu_copy(stream, (byte*)memory + 100 * i - 1, &last, 1) == FERROCU_OK &&
                 ferrocu_free(stream, memory) == FERROCU_OK && last == *(char*)seed;
    }
    return ferrocu_stream_destroy(stream) == FERROCU_OK && worked ? seed : NULL;
}

TEST("threads with no context allocate, copy and free at once") {
    char seeds[] = "abcd";
    pthread_t threads[4];
    const size_t before = usage().live;
    for (int i = 0; i < 4; ++i) {
        OK(pthread_create(&threads[i], NULL, churn, &seeds[i]));
    }
    for (int i = 0; i < 4; ++i) {
        void* result = NULL;
        OK(pthread_join(threads[i], &result));
        EXPECT(result == &seeds[i]);
    }
    EXPECT_EQ(usage().live, before);
}
