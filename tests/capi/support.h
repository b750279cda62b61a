/* What the C cases share. It calls only the driver, so that it can judge the library. */
#ifndef FERROCU_TESTS_SUPPORT_H
#define FERROCU_TESTS_SUPPORT_H

#include "check.h"

#include <ferrocu.h>
#include <ferrocu_sim.h>

#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))

#define NEEDS_SIMULATOR()                                                                          \
    if (ferrocu_sim() == NULL) {                                                                   \
        skip_case("needs the simulator");                                                          \
        return;                                                                                    \
    }

#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned char byte;

/* The primary context of GPU 0, which stays open because a real one is slow to open. */
CUcontext primary(void);
CUcontext current(void);
int attribute(CUdevice_attribute which);

/* Whether that GPU's primary context is open. */
bool is_open(CUdevice device);

/* These make nothing current. */
CUcontext foreign_context(void);
CUstream foreign_stream(CUcontext context);
byte* foreign_memory(size_t bytes);
void free_foreign_memory(void* memory);

/* Page-aligned bytes that depend on the seed and on their position. Give them to `free`. */
byte* noise(size_t bytes, unsigned seed);
bool is_noise(const void* host, size_t bytes, unsigned seed);
bool is_all(const void* host, size_t bytes, int value);

/* The same of device memory. They wait for the default stream of the primary context only. */
bool holds_noise(const void* device, size_t bytes, unsigned seed);
bool holds_all(const void* device, size_t bytes, int value);
void put_noise(void* device, size_t bytes, unsigned seed);

/* CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE, or 0 for memory that the driver does not know. */
unsigned memory_type(const void* pointer);

/* A pointer attribute of up to 8 bytes. */
uint64_t pointer_attribute(const void* pointer, CUpointer_attribute which);

/* Holds back a stream's later work until the gate is opened. */
unsigned* close_gate(CUcontext context, CUstream stream);
void open_gate(unsigned* gate);

/* A capture in the strictest mode, on a stream of the current context. */
void begin_capture(CUstream stream);
/* Ends it, checks that it is intact, runs the graph and waits. */
void run_capture(CUstream stream);

/* What `action` writes to stdout and stderr. The text lasts until the next call. */
const char* output_of(void (*action)(void));

/* A small file's text, which lasts until the next call. */
const char* text_in(const char* path);

#ifdef __cplusplus
}
#endif

#endif
