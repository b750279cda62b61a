/* Loads the driver. With an argument, and under `ferrocu boost`, it also times a small copy on its
 * way through beside the driver's own. The copy has no bytes, so that its noise hides nothing. */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

typedef int (*Upload)(unsigned long long to, const void* from, size_t bytes, void* stream);

static double nanoseconds_for(Upload upload) {
    enum { calls = 100000 };
    struct timespec start;
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < calls; ++i) {
        upload(0, &start, 0, NULL);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) /
           calls;
}

int main(int count, char** arguments) {
    (void)arguments;
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == NULL || count == 1) {
        return library == NULL;
    }
    void* driver = dlopen("libferrocu-real-driver.so", RTLD_NOW | RTLD_NOLOAD);
    int (*init)(unsigned) = NULL;
    int (*retain)(void**, int) = NULL;
    int (*set_current)(void*) = NULL;
    Upload uploads[2] = {NULL, NULL};
    *(void**)&init = dlsym(library, "cuInit");
    *(void**)&retain = dlsym(library, "cuDevicePrimaryCtxRetain");
    *(void**)&set_current = dlsym(library, "cuCtxSetCurrent");
    *(void**)&uploads[0] = dlsym(driver, "cuMemcpyHtoDAsync_v2");
    *(void**)&uploads[1] = dlsym(library, "cuMemcpyHtoDAsync_v2");
    void* context = NULL;
    if (driver == NULL || init(0) != 0 || retain(&context, 0) != 0 || set_current(context) != 0) {
        return 1;
    }
    double least[2] = {1e9, 1e9};
    for (int turn = 0; turn < 30; ++turn) {
        const double each = nanoseconds_for(uploads[turn % 2]);
        least[turn % 2] = each < least[turn % 2] ? each : least[turn % 2];
    }
    printf("%-30s%9.1f ns plain%9.1f ns boosted\n", "a call that is passed through", least[0],
           least[1]);
    return 0;
}
