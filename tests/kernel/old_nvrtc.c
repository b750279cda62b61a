/* An NVRTC with the habits of 12.4: it has compute 7.0, opens its built-ins by name alone, and
   leaves the thread in the C locale. Whatever the source, it makes one kernel. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include <dlfcn.h>
#include <locale.h>
#include <stddef.h>
#include <string.h>

/* NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): NVRTC's functions */

static const char ptx[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry from_old_nvrtc() { ret; }\n";

const char* nvrtcGetErrorString(int code) {
    return code != 0 ? "failed to open libnvrtc-builtins" : "";
}

int nvrtcVersion(int* major, int* minor) {
    *major = 12;
    *minor = 99;
    return 0;
}

int nvrtcGetNumSupportedArchs(int* count) {
    *count = 1;
    return 0;
}

int nvrtcGetSupportedArchs(int* architectures) {
    *architectures = 70;
    return 0;
}

int nvrtcCompileProgram(void* program, int count, const char* const* flags) {
    static locale_t plain;
    (void)program, (void)count, (void)flags;
    plain = plain ? plain : newlocale(LC_ALL_MASK, "C", NULL);
    uselocale(plain);
    return dlopen("libnvrtc-builtins.so.12.99", RTLD_NOW) == NULL;
}

int nvrtcGetPTXSize(void* program, size_t* size) {
    (void)program;
    *size = sizeof ptx;
    return 0;
}

int nvrtcGetPTX(void* program, char* text) {
    (void)program;
    memcpy(text, ptx, sizeof ptx);
    return 0;
}

/* The caller's outputs are zero already. */
#define DOES_NOTHING(name)                                                                         \
    int name(void) {                                                                               \
        return 0;                                                                                  \
    }

DOES_NOTHING(nvrtcCreateProgram)
DOES_NOTHING(nvrtcDestroyProgram)
DOES_NOTHING(nvrtcAddNameExpression)
DOES_NOTHING(nvrtcGetLoweredName)
DOES_NOTHING(nvrtcGetProgramLogSize)
DOES_NOTHING(nvrtcGetProgramLog)
DOES_NOTHING(nvrtcGetCUBINSize)
DOES_NOTHING(nvrtcGetCUBIN)

/* NOLINTEND(readability-identifier-naming, readability-non-const-parameter) */
