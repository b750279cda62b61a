/* cuda_utils.h: copies, fills and saving. */
#include "support.h"

#include <cuda_drv.h>
#include <cuda_utils.h>

#include <float.h>
#include <unistd.h>

enum { element = 12, length = 300001 };
static const size_t bytes = (size_t)length * element;

TEST("arrays are copied source first, in elements, with and without a stream") {
    CUstream streams[] = {NULL, foreign_stream(primary())};
    byte* first = foreign_memory(bytes);
    byte* second = foreign_memory(bytes);
    byte* result = calloc(bytes + 1, 1);
    for (unsigned way = 0; way < 3; ++way) {
        byte* source = noise(bytes, way);
        if (way == 2) {
            OK(copy_HtoD_T(source, first, length, element));
            OK(copy_DtoD_T(first, second, length, element));
            OK(copy_DtoH_T(second, result, length, element));
        } else {
            OK(copy_HtoD_async_T(source, first, length, streams[way], element));
            memset(source, 0, bytes);
            OK(copy_DtoD_async_T(first, second, length, streams[way], element));
            OK(copy_DtoH_async_T(second, result, length, streams[way], element));
        }
        EXPECT(is_noise(result, bytes, way) && result[bytes] == 0 && current() == primary());
        OK(cuCtxPopCurrent(NULL));
        free(source);
    }
    OK(cuStreamDestroy(streams[1]));
    free_foreign_memory(first);
    free_foreign_memory(second);
    free(result);
}

TEST("pinned and managed arrays are copied and filled in stream order") {
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(1200);
    void* pinned = NULL;
    void* managed = NULL;
    OK(allocate_host_T(&pinned, 300, 4));
    OK(allocate_unified_T(&managed, 100, 4));
    unsigned* gate = close_gate(primary(), stream);
    OK(copy_HtoD_async_T(pinned, device, 300, stream, 4));
    OK(set_gpu_array_async_T(device + 400, 200, 0x102, stream, 4));
    OK(clear_gpu_array_async_T(device + 800, 100, stream, 4));
    OK(copy_DtoH_async_T(device, pinned, 300, stream, 4));
    memset(pinned, 1, 1200);
    open_gate(gate);
    OK(cuStreamSynchronize(stream));
    const byte* result = pinned;
    EXPECT(is_all(result, 400, 1) && is_all(result + 400, 400, 2) && is_all(result + 800, 400, 0));

    OK(copy_DtoH_T(device + 400, managed, 100, 4));
    EXPECT(is_all(managed, 400, 2));
    OK(copy_HtoD_T(pinned, managed, 100, 4));
    EXPECT(is_all(managed, 400, 1));
    OK(deallocate_host_T(&pinned));
    OK(deallocate_unified_T(&managed));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
}

TEST("a blocking fill is there for a non-blocking stream") {
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(64 * MIB);
    byte last[12];
    OK(set_gpu_array_T(device, 16 << 20, -1, 4));
    OK(copy_DtoH_async_T(device + 64 * MIB - 12, last, 3, stream, 4));
    EXPECT(is_all(last, 12, 0xff));
    OK(clear_gpu_array_T(device + 64 * MIB - 8, 1, 4));
    OK(copy_DtoH_async_T(device + 64 * MIB - 12, last, 3, stream, 4));
    EXPECT(is_all(last, 4, 0xff) && is_all(last + 4, 4, 0) && is_all(last + 8, 4, 0xff));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
}

TEST_IN_NEW_PROCESS("with FERROCU_SYNC on, each legacy copy and fill on a stream waits for it",
                    "FERROCU_SYNC=on") {
    NEEDS_SIMULATOR()
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(2 * KIB);
    const uint64_t before = ferrocu_sim()->calls("cuStreamSynchronize");
    OK(set_gpu_array_async_T(device, KIB, 3, stream, 1));
    OK(copy_DtoD_async_T(device, device + KIB, KIB / 2, stream, 1));
    OK(transfer_device_to_device(primary(), device + KIB, device, KIB, &stream));
    EXPECT_EQ(ferrocu_sim()->calls("cuStreamSynchronize") - before, 3);
    EXPECT(holds_all(device, 2 * KIB, 3));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
}

TEST("array copies and fills can be captured") {
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(200);
    OK(cuCtxPushCurrent(primary()));
    begin_capture(stream);
    OK(set_gpu_array_async_T(device, 100, 6, stream, 1));
    OK(copy_DtoD_async_T(device, device + 100, 100, stream, 1));
    run_capture(stream);
    EXPECT(holds_all(device, 200, 6));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
}

TEST("a bad array copy or fill is refused, and an empty one is not") {
    const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;
    byte* device = foreign_memory(2 * MIB);
    byte host[8];
    LEGACY_FAILS(copy_HtoD_T(host, device, -1, 4), invalid, "negative");
    LEGACY_FAILS(copy_DtoH_async_T(device, host, 4, NULL, SIZE_MAX / 2), invalid, "overflows");
    LEGACY_FAILS(copy_DtoD_T(NULL, device, 1, 4), invalid, "source");
    LEGACY_FAILS(clear_gpu_array_T(NULL, 1, 4), invalid, "data");
    LEGACY_FAILS(clear_gpu_array_T(device, -1, 4), invalid, "negative");
    LEGACY_FAILS(set_gpu_array_T(device, 100, 1, MIB), invalid, "fill 100 MiB");
    OK(copy_HtoD_T(NULL, NULL, 0, 4));
    OK(set_gpu_array_async_T(NULL, 0, 1, NULL, 4));
    free_foreign_memory(device);
}

TEST("save_float3 writes a line for each element, and reports a file that it cannot write") {
    const float3 values[] = {{1, -2.5F, 0.1F}, {FLT_MAX, 0, 1e-20F}};
    const char* path = scratch_path("points.txt");
    float3* device = (float3*)foreign_memory(sizeof values);
    OK(copy_HtoD_T(values, device, 2, sizeof *values));
    OK(save_float3(2, device, path));
    OK(strcmp(text_in(path), "1 -2.5 0.1\n3.4028235e+38 0 1e-20\n"));

    LEGACY_FAILS(save_float3(-1, device, path), FERROCU_INVALID_ARGUMENT, "negative");
    LEGACY_FAILS(save_float3(1, NULL, path), FERROCU_INVALID_ARGUMENT, "null");
    LEGACY_FAILS(save_float3(1, device, NULL), FERROCU_INVALID_ARGUMENT, "filename");
    LEGACY_FAILS(save_float3(2, device, "/no/such/folder/points.txt"), FERROCU_IO, "/no/such");
    if (access("/dev/full", W_OK) == 0) {
        LEGACY_FAILS(save_float3(2, device, "/dev/full"), FERROCU_IO, "space");
    }
    EXPECT_EQ(text_in(path)[0], '1');
    const char* other_name = scratch_path("link.txt");
    OK(link(path, other_name));
    OK(save_float3(0, NULL, path));
    OK(strcmp(text_in(path), ""));
    OK(strcmp(text_in(other_name), ""));
    free_foreign_memory(device);
}
