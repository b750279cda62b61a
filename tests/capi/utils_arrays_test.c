/* cuda_utils.h: allocating, growing and freeing. */
#include "support.h"

#include <cuda_utils.h>

#include <limits.h>
#include <math.h>
#include <stdio.h>

typedef struct {
    int (*allocate)(void**, int, size_t);
    int (*deallocate)(void**);
    int (*reallocate)(void**, int*, int, float, size_t);
    int (*resize)(void**, int*, int, int, float, size_t);
    unsigned type;
    unsigned is_managed;
} Kind;

static const Kind kinds[] = {
    {allocate_T, deallocate_T, reallocate_T, resize_T, CU_MEMORYTYPE_DEVICE, 0},
    {allocate_host_T, deallocate_host_T, reallocate_host_T, resize_host_T, CU_MEMORYTYPE_HOST, 0},
    {allocate_unified_T, deallocate_unified_T, reallocate_unified_T, resize_unified_T,
     CU_MEMORYTYPE_DEVICE, 1},
};

#define EACH_KIND(kind) for (const Kind* kind = kinds; kind != kinds + 3; ++kind) /* NOLINT */

static bool is_array(const Kind* kind, const void* array, size_t bytes) {
    const size_t size = pointer_attribute(array, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
    return memory_type(array) == kind->type && size >= bytes && size <= bytes + 2 * MIB &&
           pointer_attribute(array, CU_POINTER_ATTRIBUTE_IS_MANAGED) == kind->is_managed;
}

/* On any kind of memory. */
static void copy_anywhere(void* to, const void* from, size_t bytes) {
    OK(cuCtxPushCurrent(primary()));
    OK(cuMemcpy(ADDRESS(to), ADDRESS(from), bytes));
    OK(cuStreamSynchronize(NULL));
    OK(cuCtxPopCurrent(NULL));
}

TEST("with no context, arrays are in GPU 0's primary one, which is left current") {
    EACH_KIND(kind) {
        void* array = NULL;
        OK(kind->allocate(&array, 100000, 12));
        EXPECT(is_array(kind, array, 1200000) && current() == primary());
        EXPECT_EQ(pointer_attribute(array, CU_POINTER_ATTRIBUTE_CONTEXT), (uintptr_t)primary());
        void* freed = array;
        OK(kind->deallocate(&array));
        EXPECT(array == NULL && memory_type(freed) == 0);
        OK(kind->deallocate(&array));

        OK(kind->allocate(&array, 1, 1));
        OK(kind->type == CU_MEMORYTYPE_HOST ? cuMemFreeHost(array) : cuMemFree(ADDRESS(array)));
        OK(cuCtxPopCurrent(NULL));
        OK(kind->allocate(&array, 0, 4));
        EXPECT(array == NULL);
    }
}

TEST_IN_NEW_PROCESS("the driver can be called straight after the first allocation", "") {
    void* array = NULL;
    CUdeviceptr theirs = 0;
    OK(allocate_T(&array, 1, 1));
    OK(cuMemAlloc(&theirs, 1));
    OK(cuMemFree(theirs));
    OK(deallocate_T(&array));
}

TEST("arrays are made in the current context, and freed from any") {
    CUcontext context = foreign_context();
    EACH_KIND(kind) {
        void* array = NULL;
        OK(cuCtxPushCurrent(context));
        OK(kind->allocate(&array, 10, 4));
        EXPECT(current() == context);
        OK(cuCtxPopCurrent(NULL));
        EXPECT_EQ(pointer_attribute(array, CU_POINTER_ATTRIBUTE_CONTEXT), (uintptr_t)context);
        OK(kind->deallocate(&array));
    }
    OK(cuCtxDestroy(context));
}

TEST("capacity only grows, to the length times the factor") {
    EACH_KIND(kind) {
        void* array = NULL;
        int capacity = 12345;
        OK(kind->reallocate(&array, &capacity, 10, 1.3F, 8));
        EXPECT_EQ(capacity, (int)(10 * 1.3F));
        void* first = array;
        OK(kind->reallocate(&array, &capacity, capacity, 2, 8));
        OK(kind->resize(&array, &capacity, 5, 0, 2, 8));
        OK(kind->resize(&array, &capacity, capacity + 1, capacity, 2, 8));
        EXPECT(array == first && capacity == (int)(10 * 1.3F));

        const float no_growth[] = {1, 0.5F, -3, NAN};
        for (int i = 0; i < 4; ++i) {
            OK(kind->reallocate(&array, &capacity, 20 + i, no_growth[i], 8));
            EXPECT_EQ(capacity, 20 + i);
        }
        void* last = array;
        OK(kind->reallocate(&array, &capacity, 100001, 1.5F, 8));
        EXPECT(capacity == 150001 && is_array(kind, array, (size_t)150001 * 8));
        EXPECT_EQ(memory_type(last), 0);
        OK(kind->deallocate(&array));
    }
}

TEST("resizing keeps the elements that are in use") {
    byte* values = noise(12000, 1);
    byte* kept = noise(12000, 2);
    EACH_KIND(kind) {
        void* array = NULL;
        int capacity = 0;
        OK(kind->resize(&array, &capacity, 0, 1000, 1, 12));
        copy_anywhere(array, values, 12000);
        OK(kind->resize(&array, &capacity, 999, 5000, 1.5F, 12));
        EXPECT(capacity == 7500 && is_array(kind, array, 90000));
        memset(kept, 0, 12000);
        copy_anywhere(kept, array, 11988);
        EXPECT(is_noise(kept, 11988, 1));
        OK(kind->deallocate(&array));
    }
    free(values);
    free(kept);
}

TEST("a negative or overflowing length is an error that changes nothing") {
    const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;
    EACH_KIND(kind) {
        void* array = NULL;
        int capacity = 0;
        OK(kind->reallocate(&array, &capacity, 10, 1, 4));
        void* before = array;
        LEGACY_FAILS(kind->allocate(&array, -1, 4), invalid, "negative");
        LEGACY_FAILS(kind->allocate(&array, 3, SIZE_MAX / 2), invalid, "overflows");
        LEGACY_FAILS(kind->allocate(NULL, 1, 4), invalid, "pp");
        LEGACY_FAILS(kind->deallocate(NULL), invalid, "pp");
        LEGACY_FAILS(kind->reallocate(&array, NULL, 1, 1, 4), invalid, "curlen");
        LEGACY_FAILS(kind->reallocate(&array, &capacity, -1, 1, 4), invalid, "negative");
        LEGACY_FAILS(kind->reallocate(&array, &capacity, INT_MAX / 2, 3, 4), invalid, "overflows");
        LEGACY_FAILS(kind->reallocate(&array, &capacity, 11, INFINITY, 4), invalid, "overflows");
        LEGACY_FAILS(kind->resize(&array, &capacity, -1, 20, 1, 4), invalid, "negative");
        LEGACY_FAILS(kind->resize(&array, &capacity, 11, 20, 1, 4), invalid, "has 10");
        EXPECT(array == before && capacity == 10 && is_array(kind, array, 40));
        OK(kind->deallocate(&array));
        array = &capacity;
        LEGACY_FAILS(kind->deallocate(&array), invalid, "it is not in");
        EXPECT(array == &capacity);
    }
}

TEST("growth that finds no memory keeps the old array") {
    void* array = NULL;
    int capacity = 0;
    OK(reallocate_T(&array, &capacity, 1, 1, MIB));
    put_noise(array, MIB, 1);
    LEGACY_FAILS(reallocate_T(&array, &capacity, 1 << 20, 1, MIB), FERROCU_OUT_OF_MEMORY, "1 TiB");
    LEGACY_FAILS(resize_T(&array, &capacity, 1, 1 << 20, 1, MIB), FERROCU_OUT_OF_MEMORY, "1 TiB");
    EXPECT(capacity == 1 && holds_noise(array, MIB, 1));
    OK(deallocate_T(&array));
}

TEST_ON_MACHINE("growth copies once, and whichever driver call fails, it loses nothing",
                "FERROCU_SIM_LEAKS=fail") {
    const ferrocu_sim_api* sim = ferrocu_sim();
    void* array = NULL;
    int capacity = 0;
    OK(resize_T(&array, &capacity, 0, 100, 1, 1));
    put_noise(array, 100, 1);
    OK(resize_T(&array, &capacity, 100, 101, 1, 1));
    EXPECT(sim->calls("cuMemcpyDtoDAsync") == 1 && sim->calls("cuMemAlloc") == 2);
    int failures = 0;
    for (int call = 1; call < 80; ++call) {
        char fault[16];
        const int before = capacity;
        snprintf(fault, sizeof fault, "*:%d", call);
        OK(sim->fail(fault));
        const int result = resize_T(&array, &capacity, 100, before + 1, 1, 1);
        OK(sim->fail(NULL));
        failures -= result;
        EXPECT(capacity == before + 1 + result && holds_noise(array, 100, 1));
        EXPECT(sim->usage().device_allocations == 1 && current() == primary());
    }
    EXPECT(failures > 5);
    OK(deallocate_T(&array));
}

TEST_IN_NEW_PROCESS("arrays can be made again after the GPU was reset", "") {
    void* array = NULL;
    OK(start_gpu(1, 0, NULL, 0));
    OK(allocate_T(&array, 10, 4));
    OK(cuDevicePrimaryCtxReset(get_gpu_ind()));
    OK(allocate_T(&array, 10, 4));
    OK(set_gpu_array_T(array, 10, 1, 4));
    EXPECT(holds_all(array, 40, 1));
    OK(deallocate_T(&array));
}

static void* freed_at_exit;

static void free_at_exit(void) {
    deallocate_T(&freed_at_exit);
}

TEST_IN_NEW_PROCESS("an array may be freed after the driver has shut down", "") {
    ferrocu_set_error_handler(ferrocu_print_error_and_exit, NULL);
    OK(atexit(free_at_exit));
    OK(allocate_T(&freed_at_exit, 10, 4));
}
