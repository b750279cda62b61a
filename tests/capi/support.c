#include "support.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static void release_primary(void) {
    cuDevicePrimaryCtxRelease(0);
}

CUcontext primary(void) {
    static CUcontext context;
    if (context == NULL) {
        OK(cuInit(0));
        OK(cuDevicePrimaryCtxRetain(&context, 0));
        OK(atexit(release_primary));
    }
    return context;
}

CUcontext current(void) {
    CUcontext context = NULL;
    OK(cuInit(0));
    OK(cuCtxGetCurrent(&context));
    return context;
}

int attribute(CUdevice_attribute which) {
    int value = 0;
    OK(cuInit(0));
    OK(cuDeviceGetAttribute(&value, which, 0));
    return value;
}

bool is_open(CUdevice device) {
    unsigned flags = 0;
    int is_active = 0;
    OK(cuDevicePrimaryCtxGetState(device, &flags, &is_active));
    return is_active != 0;
}

#if CUDA_VERSION >= 13000
/* The form that every driver has, which these headers no longer declare. */
CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
#endif

CUcontext foreign_context(void) {
    CUcontext context = NULL;
    OK(cuInit(0));
    OK(cuCtxCreate_v2(&context, 0, 0));
    OK(cuCtxPopCurrent(NULL));
    return context;
}

#define IN_CONTEXT(context, call)                                                                  \
    (OK(cuCtxPushCurrent(context)), OK(call), OK(cuCtxPopCurrent(NULL)))

CUstream foreign_stream(CUcontext context) {
    CUstream stream = NULL;
    IN_CONTEXT(context, cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

byte* foreign_memory(size_t bytes) {
    CUdeviceptr address = 0;
    IN_CONTEXT(primary(), cuMemAlloc(&address, bytes));
    return (byte*)(uintptr_t)address;
}

void free_foreign_memory(void* memory) {
    IN_CONTEXT(primary(), cuMemFree(ADDRESS(memory)));
}

byte* noise(size_t bytes, unsigned seed) {
    void* memory = NULL;
    OK(posix_memalign(&memory, (size_t)sysconf(_SC_PAGESIZE), bytes + sizeof(uint64_t)));
    uint64_t* words = memory;
    for (size_t i = 0; i * sizeof *words < bytes; ++i) {
        const uint64_t mixed = (i + 1 + ((uint64_t)seed << 40U)) * 0x9e3779b97f4a7c15U;
        words[i] = mixed ^ (mixed >> 40U);
    }
    return memory;
}

bool is_noise(const void* host, size_t bytes, unsigned seed) {
    byte* wanted = noise(bytes, seed);
    const bool matches = memcmp(host, wanted, bytes) == 0;
    free(wanted);
    return matches;
}

bool is_all(const void* host, size_t bytes, int value) {
    const byte* first = host;
    return *first == value && memcmp(first, first + 1, bytes - 1) == 0;
}

static byte* fetch(const void* device, size_t bytes) {
    byte* host = calloc(bytes, 1);
    IN_CONTEXT(primary(), cuMemcpyDtoH(host, ADDRESS(device), bytes));
    return host;
}

bool holds_noise(const void* device, size_t bytes, unsigned seed) {
    byte* host = fetch(device, bytes);
    const bool matches = is_noise(host, bytes, seed);
    free(host);
    return matches;
}

bool holds_all(const void* device, size_t bytes, int value) {
    byte* host = fetch(device, bytes);
    const bool matches = is_all(host, bytes, value);
    free(host);
    return matches;
}

void put_noise(void* device, size_t bytes, unsigned seed) {
    byte* host = noise(bytes, seed);
    IN_CONTEXT(primary(), cuMemcpyHtoD(ADDRESS(device), host, bytes));
    IN_CONTEXT(primary(), cuStreamSynchronize(NULL));
    free(host);
}

uint64_t pointer_attribute(const void* pointer, CUpointer_attribute which) {
    uint64_t value = 0;
    void* place = &value;
    OK(cuInit(0));
    OK(cuPointerGetAttributes(1, &which, &place, ADDRESS(pointer)));
    return value;
}

unsigned memory_type(const void* pointer) {
    return (unsigned)pointer_attribute(pointer, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
}

unsigned* close_gate(CUcontext context, CUstream stream) {
    /* Each word is used once: the stream may read it long after it is opened. */
    static unsigned words[1024];
    static size_t used;
    if (used == 0) {
        IN_CONTEXT(primary(),
                   cuMemHostRegister(words, sizeof words,
                                     CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    }
    unsigned* gate = &words[used++];
    IN_CONTEXT(context, cuStreamWaitValue32(stream, ADDRESS(gate), 1, CU_STREAM_WAIT_VALUE_EQ));
    return gate;
}

void open_gate(unsigned* gate) {
    __atomic_store_n(gate, 1, __ATOMIC_SEQ_CST);
}

void begin_capture(CUstream stream) {
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

void run_capture(CUstream stream) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
}

const char* text_in(const char* path) {
    static char text[4096];
    const int file = open(path, O_RDONLY);
    const ssize_t length = read(file, text, sizeof text - 1);
    text[length > 0 ? length : 0] = '\0';
    OK(close(file));
    return text;
}

const char* output_of(void (*action)(void)) {
    const char* path = scratch_path("output");
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    const int out = dup(STDOUT_FILENO);
    const int err = dup(STDERR_FILENO);
    fflush(NULL);
    dup2(file, STDOUT_FILENO);
    dup2(file, STDERR_FILENO);
    action();
    fflush(NULL);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    close(out);
    close(err);
    close(file);
    return text_in(path);
}
