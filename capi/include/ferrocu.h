/* ferrocu for C, for .cu files and for other languages. C99 and C++.
 *
 * Contexts, streams and pointers are the driver's own, so they work with any CUDA library, and
 * ones that other code made work here. A CUstream is a cudaStream_t; NULL is the default stream of
 * the current context, or else of GPU 0. Any other NULL argument is an error unless a comment
 * allows it. A failed call leaves its outputs, and the thread's current context, as they were. */
#ifndef FERROCU_H
#define FERROCU_H

/* cuda.h has unnamed unions, which strict C99 lacks. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#include <cuda.h>
#pragma GCC diagnostic pop

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call came to. Later releases may add values. */
typedef enum ferrocu_status {
    FERROCU_OK = 0,
    FERROCU_NO_DRIVER = 1,
    FERROCU_STUB_DRIVER = 2,
    FERROCU_DRIVER_MISMATCH = 3,
    FERROCU_NO_DEVICE = 4,
    FERROCU_UNSUPPORTED = 5,
    FERROCU_INVALID_ARGUMENT = 6,
    FERROCU_INVALID_SETTING = 7,
    FERROCU_OUT_OF_MEMORY = 8,
    FERROCU_EXPIRED = 9,
    FERROCU_ALREADY_REGISTERED = 10,
    FERROCU_CAPTURE = 11,
    FERROCU_NOT_PERMITTED = 12,
    FERROCU_DEVICE_FAULT = 13, /* sticky: only a new process can use the GPU again */
    FERROCU_COMPILATION = 14,
    FERROCU_IO = 15,
    FERROCU_OTHER = 16
} ferrocu_status;

/* The library's version, such as "0.1.0". */
const char* ferrocu_version(void);

/* ---- Errors ---- */

/* "FERROCU_OUT_OF_MEMORY" and so on; "unknown" for a number that is no status. */
const char* ferrocu_status_name(int status);

/* This thread's latest failure, or "" if it has had none. A success does not clear it. The text
 * lasts until the thread's next failure. */
const char* ferrocu_last_error(void);

/* The status of that failure. */
ferrocu_status ferrocu_last_status(void);

/* Called on the failing thread, before `function` returns. */
typedef void (*ferrocu_error_handler)(const char* function, ferrocu_status status,
                                      const char* message, void* user_data);

/* Sends every failure, on any thread, to `handler`; NULL silences them. Until this is called,
 * functions of the legacy headers use ferrocu_print_error, and those of this header are silent. */
void ferrocu_set_error_handler(ferrocu_error_handler handler, void* user_data);

/* A handler that writes one line to stderr. */
void ferrocu_print_error(const char* function, ferrocu_status status, const char* message,
                         void* user_data);

/* A handler that writes that line and exits with status 1, for callers that check nothing. */
void ferrocu_print_error_and_exit(const char* function, ferrocu_status status, const char* message,
                                  void* user_data);

/* ---- GPUs, by their ordinals ---- */

typedef struct ferrocu_device_properties {
    char name[256];
    char uuid[48];        /* "GPU-8f6c1d2e-..." */
    char pci_address[24]; /* "0000:3e:00.0" */
    size_t total_memory;
    int compute_major;
    int compute_minor;
    int sm_count;
    int numa_node; /* -1 if the machine does not say */
    int has_gpu_direct_rdma;
    int has_dma_buf;
} ferrocu_device_properties;

/* A driver with no GPU gives 0. */
ferrocu_status ferrocu_device_count(int* count);

/* By "1", "cuda:1", a PCI address, a UUID or its start, "best", or "rank" for the GPU that this
 * process's rank on its node is dealt, as MPI, Slurm or torchrun gives it. */
ferrocu_status ferrocu_device_find(const char* name, int* device);

ferrocu_status ferrocu_device_get_properties(int device, ferrocu_device_properties* properties);

/* ---- Contexts. None is made current, and none needs to be. ---- */

/* The context that the runtime API also uses. It stays open until the process ends. */
ferrocu_status ferrocu_context_primary(int device, CUcontext* context);

/* A new context with memory of its own. */
ferrocu_status ferrocu_context_create(int device, CUcontext* context);

/* `count` disjoint sets of SMs (green contexts), which share the primary context's memory. Each of
 * sm_counts is rounded down to the architecture's step and up to its minimum, and replaced by what
 * was granted. Parts from different calls may overlap. */
ferrocu_status ferrocu_context_partition(int device, unsigned* sm_counts, size_t count,
                                         CUcontext* contexts);

/* Waits for all its work, and finishes the frees that were waiting for that. */
ferrocu_status ferrocu_context_synchronize(CUcontext context);

/* Waits for a context that ferrocu made, takes it off this thread if it is current, and destroys
 * it with the streams and memory that this header made there. Destroy a partition's other streams
 * first. A partition's memory is the primary context's, and stays. */
ferrocu_status ferrocu_context_destroy(CUcontext context);

/* ---- Streams ---- */

/* A non-blocking stream; a smaller priority is more urgent. Memory is tracked on it for less than
 * on any other, so it must be destroyed by ferrocu_stream_destroy, or with its context. */
ferrocu_status ferrocu_stream_create(CUcontext context, int priority, CUstream* stream);

/* The same, but ordered with the default stream, as one from cudaStreamCreate is. */
ferrocu_status ferrocu_stream_create_blocking(CUcontext context, int priority, CUstream* stream);

ferrocu_status ferrocu_stream_synchronize(CUstream stream);

/* The same, but after `seconds` it succeeds with `is_done` set to 0. With 0 seconds it polls. */
ferrocu_status ferrocu_stream_synchronize_for(CUstream stream, double seconds, int* is_done);

/* Makes later work on `stream` wait for all that is now queued on `other`. The host does not. */
ferrocu_status ferrocu_stream_wait_for(CUstream stream, CUstream other);

/* Destroys any stream without waiting; its queued work still runs. */
ferrocu_status ferrocu_stream_destroy(CUstream stream);

/* ---- Events. They are the driver's own, and those that other code made work too. ---- */

#define FERROCU_EVENT_TIMED 1U  /* for ferrocu_event_elapsed; recording it is slower */
#define FERROCU_EVENT_SLEEPS 2U /* a wait for it sleeps, where it would otherwise spin */

ferrocu_status ferrocu_event_create(CUcontext context, unsigned flags, CUevent* event);

/* Moves the event to the end of the work queued so far. */
ferrocu_status ferrocu_stream_record(CUstream stream, CUevent event);

/* Makes later work on the stream wait for the event's latest record. The host does not. */
ferrocu_status ferrocu_stream_wait_for_event(CUstream stream, CUevent event);

/* These three are for an event that is not in a capture. */
ferrocu_status ferrocu_event_synchronize(CUevent event);

/* After `seconds` it succeeds with `is_done` set to 0. With 0 seconds it polls. */
ferrocu_status ferrocu_event_synchronize_for(CUevent event, double seconds, int* is_done);

/* Waits for two timed events, and gives the GPU's time between them. */
ferrocu_status ferrocu_event_elapsed(CUevent start, CUevent stop, double* seconds);

/* It accepts NULL, and does not wait. */
ferrocu_status ferrocu_event_destroy(CUevent event);

/* ---- Memory. It is uninitialised, aligned to 256, and given back only by ferrocu_free. ---- */

typedef struct ferrocu_pool_usage {
    size_t live;     /* bytes that are allocated */
    size_t peak;     /* the most that ever were */
    size_t cached;   /* kept for reuse, or waiting for the GPU to finish with them */
    size_t reserved; /* live and cached together */
} ferrocu_pool_usage;

/* Device memory from the context's pool. Your own work on another stream must first wait for this
 * one. In all four, 0 bytes gives NULL. */
ferrocu_status ferrocu_allocate(CUstream stream, size_t bytes, void** pointer);

/* Pinned host memory from the context's cache, which every context can use. */
ferrocu_status ferrocu_allocate_pinned(CUcontext context, size_t bytes, void** pointer);

/* Plain device memory for ibv_reg_mr or a dma-buf: whole pages of 64 KiB, with SYNC_MEMOPS. */
ferrocu_status ferrocu_allocate_rdma(CUcontext context, size_t bytes, void** pointer);

/* Whole pages of pinned memory, of the kind that can be exported as a dma-buf. It is not cached. */
ferrocu_status ferrocu_allocate_rdma_pinned(CUcontext context, size_t bytes, void** pointer);

/* Notes that work which you have just queued on the stream uses the allocation that `pointer` is
 * in, so that later copies and fills come after that work, as does a reuse. This and the next
 * two also take a pointer into a buffer of the C++ API. */
ferrocu_status ferrocu_note_use(CUstream stream, const void* pointer);

/* The same for some of its bytes, which with an `is_written` of 0 are only read. Other streams'
 * operations then wait for that work only if they conflict with it. */
ferrocu_status ferrocu_note_use_of_range(CUstream stream, const void* pointer, size_t bytes,
                                         int is_written);

/* With 0, copies and fills of the allocation that `pointer` is in are no longer ordered between
 * streams: for memory that is shared with a running kernel. Freeing stays safe. */
ferrocu_status ferrocu_set_ordered(const void* pointer, int is_ordered);

/* Frees without waiting. The memory is reused after the work now queued on the stream, and after
 * every use that was noted on another. It accepts NULL; memory that this header did not
 * allocate is an error. */
ferrocu_status ferrocu_free(CUstream stream, void* pointer);

/* The accounts of the context's pool of device memory. */
ferrocu_status ferrocu_pool_get_usage(CUcontext context, ferrocu_pool_usage* usage);

/* Gives the driver the cached device and pinned memory that the GPU has finished with. */
ferrocu_status ferrocu_pool_trim(CUcontext context);

/* Pins your own memory for every context, until it is unpinned or this context ends. */
ferrocu_status ferrocu_register(CUcontext context, void* host_pointer, size_t bytes);

/* Ends the pinning that began at `host_pointer`. It waits for the GPU. */
ferrocu_status ferrocu_unregister(void* host_pointer);

/* A dma-buf of the whole pages under some device or pinned memory, and the offset of its first
 * byte there, for ibv_reg_dmabuf_mr. Close the descriptor before you free the memory. */
ferrocu_status ferrocu_export_dma_buf(void* pointer, size_t bytes, int* descriptor,
                                      uint64_t* offset);

/* ---- Copies and fills ----
 *
 * In stream order, on any memory, whoever allocated it. As with the driver, pageable memory is
 * finished with on return, and pinned memory is used when the stream gets there. In this header's
 * allocations, two of them on the same bytes, of which one writes, run in the order of their calls,
 * on whichever streams. A source that overlaps a destination is an error. With nothing to move they
 * succeed, whatever the pointers. */

ferrocu_status ferrocu_copy(CUstream stream, const void* from, void* to, size_t bytes);

/* Counts of elements along three axes, of which x varies fastest. */
typedef struct ferrocu_xyz {
    size_t x;
    size_t y;
    size_t z;
} ferrocu_xyz;

/* Where a box lies in its array. */
typedef struct ferrocu_placement {
    ferrocu_xyz shape;  /* the whole array's size, padding included */
    ferrocu_xyz origin; /* the box's first element */
} ferrocu_placement;

/* Copies a box of `extent` elements from one array to another. A rectangle has a z of 1. */
ferrocu_status ferrocu_copy_box(CUstream stream, const void* from, ferrocu_placement in_from,
                                void* to, ferrocu_placement in_to, ferrocu_xyz extent,
                                size_t element_size);

typedef struct ferrocu_piece {
    const void* from;
    void* to;
    size_t bytes;
} ferrocu_piece;

/* Many copies at once, in no order among themselves, so it is an error if one writes what another
 * reads or writes. The array is finished with on return. With any pageable piece, the call may wait
 * for the stream. */
ferrocu_status ferrocu_copy_batch(CUstream stream, const ferrocu_piece* pieces, size_t count);

/* Writes `count` copies of the value to device, pinned or managed memory. */
ferrocu_status ferrocu_fill(CUstream stream, void* to, size_t count, const void* value,
                            size_t value_size);

typedef struct ferrocu_staging_state {
    /* The most threads that may work on pageable copies, the caller included: the process's usable
     * cores, or what FERROCU_STAGING says. With 0 the driver makes those copies. */
    unsigned threads;
    /* What the calling thread has staged so far, and so not left to the driver. */
    uint64_t staged_bytes;
} ferrocu_staging_state;

/* It needs no GPU. */
ferrocu_status ferrocu_staging_get_state(ferrocu_staging_state* state);

/* ---- Modules and kernels ---- */

typedef struct ferrocu_module ferrocu_module;
typedef struct ferrocu_kernel ferrocu_kernel;

/* PTX, a cubin or a fatbin, which is finished with on return. */
ferrocu_status ferrocu_module_load(CUcontext context, const void* image, size_t bytes,
                                   ferrocu_module** module);
ferrocu_status ferrocu_module_load_file(CUcontext context, const char* path,
                                        ferrocu_module** module);

typedef struct ferrocu_source {
    const char* name;
    const char* text;
} ferrocu_source;

/* An array may be NULL if its count is 0. */
typedef struct ferrocu_compile_options {
    const char* name;         /* what the log calls the source; it may be NULL */
    const char* const* flags; /* NVRTC's, one a string */
    size_t flag_count;
    const ferrocu_source* headers; /* files that the sources can include */
    size_t header_count;
    const char* const* kernels; /* instances of templates, such as "scale<float>" */
    size_t kernel_count;
    const ferrocu_source* sources; /* more sources, to be linked with it */
    size_t source_count;
} ferrocu_compile_options;

/* Compiles CUDA C++ for the context's GPU, through the cache on disk. `options` may be NULL. The
 * log of a failure is in ferrocu_last_error. */
ferrocu_status ferrocu_module_compile(CUcontext context, const char* source,
                                      const ferrocu_compile_options* options,
                                      ferrocu_module** module);

/* It accepts NULL, and does not wait: queued launches and graphs keep the code loaded. */
void ferrocu_module_destroy(ferrocu_module* module);

/* What these four give lasts until the module is destroyed. The log has the compiler's warnings. */
ferrocu_status ferrocu_module_get_log(const ferrocu_module* module, const char** log);
ferrocu_status ferrocu_module_list_kernels(ferrocu_module* module, const char* const** names,
                                           size_t* count);

/* By the name that the source has, or the mangled one. */
ferrocu_status ferrocu_module_get_kernel(ferrocu_module* module, const char* name,
                                         const ferrocu_kernel** kernel);

/* A __device__ or __constant__ variable. Copies and fills of it are ordered with the module's
 * launches. `bytes` may be NULL. */
ferrocu_status ferrocu_module_get_global(ferrocu_module* module, const char* name, void** pointer,
                                         size_t* bytes);

/* All blocks run at once, so that the kernel can call grid.sync(). */
#define FERROCU_LAUNCH_COOPERATIVE 1U
/* It may start before the previous kernel has ended, and so must touch no memory until it has
 * called cudaGridDependencySynchronize(). */
#define FERROCU_LAUNCH_DEPENDENT 2U
/* Each says that its member is set. */
#define FERROCU_LAUNCH_PRIORITY 4U
#define FERROCU_LAUNCH_CARVEOUT 8U

/* A launch's shape. Members that an initialiser leaves out mean what they should: a y or a z of 0
 * counts as 1, as does a cluster's x. With no blocks along x, a launch runs nothing. */
typedef struct ferrocu_grid {
    ferrocu_xyz blocks;
    ferrocu_xyz threads;
    size_t shared_bytes; /* dynamic, for each block; up to the GPU's limit needs no opting in */
    ferrocu_xyz cluster; /* the blocks in each, from compute 9.0 */
    unsigned flags;
    int priority;             /* in place of the stream's */
    unsigned shared_carveout; /* the percentage of L1 to use as shared memory, as a hint */
} ferrocu_grid;

/* The fewest blocks of that many threads that have one for each element. */
ferrocu_grid ferrocu_grid_covering(size_t elements, size_t threads);

/* Sets the grid's blocks and threads to the shape that keeps the most threads running, all at once,
 * with its shared_bytes and its cluster. A threads.x that is not 0 is the most to use. */
ferrocu_status ferrocu_kernel_occupy(const ferrocu_kernel* kernel, CUcontext context,
                                     ferrocu_grid* grid);

typedef struct ferrocu_argument {
    const void* value;
    size_t size;
} ferrocu_argument;

/* For an initialiser: ferrocu_argument all[] = {FERROCU_ARGUMENT(data), FERROCU_ARGUMENT(n)}; */
#define FERROCU_ARGUMENT(variable) {&(variable), sizeof(variable)}

/* Queues the kernel, once the count and the sizes of the arguments are checked. One that points
 * into an allocation of ferrocu's orders the launch by all of that: as a read if the parameter is
 * known to point to const, and otherwise as a write. `arguments` may be NULL if there are none. */
ferrocu_status ferrocu_launch(CUstream stream, const ferrocu_kernel* kernel, ferrocu_grid grid,
                              const ferrocu_argument* arguments, size_t count);

/* ---- Graphs ---- */

typedef struct ferrocu_graph ferrocu_graph;

/* Queues work on the stream. Any status but FERROCU_OK ends the capture, and is its result. */
typedef ferrocu_status (*ferrocu_work)(CUstream stream, void* user_data);

/* Records what `work` queues, of which nothing runs yet. The graph holds the allocations and
 * modules that this header's calls used there. The default stream cannot be captured. */
ferrocu_status ferrocu_graph_capture(CUstream stream, ferrocu_work work, void* user_data,
                                     ferrocu_graph** graph);

/* Records it anew, in place if its shape is the same. Queued launches keep the old work. */
ferrocu_status ferrocu_graph_update(CUstream stream, ferrocu_work work, void* user_data,
                                    ferrocu_graph* graph);

ferrocu_status ferrocu_graph_launch(CUstream stream, const ferrocu_graph* graph);

/* It accepts NULL, and does not wait. */
void ferrocu_graph_destroy(ferrocu_graph* graph);

/* ---- Queued copies: pageable memory, without the wait ---- */

typedef struct ferrocu_pending ferrocu_pending;

/* Called once, on a thread of the library's, when the copy is done with both sides. After a failure
 * ferrocu_last_error has the text. It may call CUDA, but later callbacks wait until it returns. */
typedef void (*ferrocu_copy_callback)(ferrocu_status status, void* user_data);

/* A promise that nothing else touches the host memory until the callback or a wait says that the
 * copy is done. An upload is then read ahead, and the stream goes on before a download has landed,
 * which is faster for short copies. */
#define FERROCU_COPY_EXCLUSIVE 1U

/* As ferrocu_copy, but pageable memory is treated as if it were pinned: the call returns at once,
 * and the memory is used when the stream gets there. Keep it allocated until the copy is done.
 * `flags` is 0 or FERROCU_COPY_EXCLUSIVE, and `callback` and `pending` may be NULL. If this fails,
 * the memory is finished with, and there is no callback. It cannot be captured. */
ferrocu_status ferrocu_copy_async(CUstream stream, const void* from, void* to, size_t bytes,
                                  unsigned flags, ferrocu_copy_callback callback, void* user_data,
                                  ferrocu_pending** pending);

/* Waits for the copy and for its callback, and gives the copy's status. */
ferrocu_status ferrocu_pending_wait(ferrocu_pending* pending);

/* The same, but after `seconds` it succeeds with `is_done` set to 0. With 0 seconds it polls. */
ferrocu_status ferrocu_pending_wait_for(ferrocu_pending* pending, double seconds, int* is_done);

/* Frees the handle, at any time; the copy goes on. It accepts NULL. */
void ferrocu_pending_release(ferrocu_pending* pending);

/* ---- Files ----
 *
 * In stream order, with any memory, and with pipes too. The file and pageable memory are finished
 * with on return. None can be captured. */

/* Reads `bytes` from `offset`. After a failure, part of the memory may have been written. */
ferrocu_status ferrocu_read_file(CUstream stream, const char* path, uint64_t offset, void* to,
                                 size_t bytes);

/* Reads all of it into new device memory, for ferrocu_free. An empty file gives NULL. */
ferrocu_status ferrocu_load_file(CUstream stream, const char* path, void** pointer, size_t* bytes);

/* Waits for the stream's work, and writes. A failure leaves the old file. */
ferrocu_status ferrocu_write_file(CUstream stream, const void* from, size_t bytes,
                                  const char* path);

/* ---- Tensors in safetensors and .npy files ---- */

/* Later releases may add values. */
typedef enum ferrocu_element_type {
    FERROCU_BOOL = 0,
    FERROCU_U8 = 1,
    FERROCU_U16 = 2,
    FERROCU_U32 = 3,
    FERROCU_U64 = 4,
    FERROCU_I8 = 5,
    FERROCU_I16 = 6,
    FERROCU_I32 = 7,
    FERROCU_I64 = 8,
    FERROCU_F16 = 9,
    FERROCU_BF16 = 10,
    FERROCU_F32 = 11,
    FERROCU_F64 = 12,
    FERROCU_C64 = 13,
    FERROCU_C128 = 14,
    FERROCU_F4 = 15,
    FERROCU_F6_E2M3 = 16,
    FERROCU_F6_E3M2 = 17,
    FERROCU_F8_E4M3 = 18,
    FERROCU_F8_E4M3FNUZ = 19,
    FERROCU_F8_E5M2 = 20,
    FERROCU_F8_E5M2FNUZ = 21,
    FERROCU_F8_E8M0 = 22
} ferrocu_element_type;

/* "BF16" and so on; "unknown" for a number that is no type. */
const char* ferrocu_element_type_name(int type);

/* A row-major tensor. With a rank of 0 it is one element, and its shape may be NULL. */
typedef struct ferrocu_tensor {
    const char* name;
    ferrocu_element_type type;
    size_t rank;
    const size_t* shape;
    size_t bytes;
    const void* data; /* only for saving */
} ferrocu_tensor;

typedef struct ferrocu_metadata {
    const char* key;
    const char* value;
} ferrocu_metadata;

typedef struct ferrocu_tensor_file ferrocu_tensor_file;

/* Opens a file, a sharded model's index or its folder, and checks the headers. It needs no GPU. */
ferrocu_status ferrocu_tensor_file_open(const char* path, ferrocu_tensor_file** file);

/* It accepts NULL. What was loaded stays. */
void ferrocu_tensor_file_close(ferrocu_tensor_file* file);

/* What these three give lasts until the file is closed. */
ferrocu_status ferrocu_tensor_file_list(const ferrocu_tensor_file* file,
                                        const ferrocu_tensor** tensors, size_t* count);
ferrocu_status ferrocu_tensor_file_find(const ferrocu_tensor_file* file, const char* name,
                                        const ferrocu_tensor** tensor);
ferrocu_status ferrocu_tensor_file_get_metadata(const ferrocu_tensor_file* file,
                                                const ferrocu_metadata** metadata, size_t* count);

/* Consecutive indices of a tensor's first axis. */
typedef struct ferrocu_rows {
    size_t first;
    size_t count;
} ferrocu_rows;

typedef struct ferrocu_tensor_request {
    const char* name;
    const ferrocu_rows* rows; /* NULL for all of it */
} ferrocu_tensor_request;

/* Loads `count` tensors into one new `allocation` of device memory, for ferrocu_free, and gives the
 * address of each, aligned to 256, in `pointers`. One with no bytes gets NULL. If `requests` is
 * NULL they are all the file's, in the order of its list, and `count` must be their number. */
ferrocu_status ferrocu_tensor_file_load(CUstream stream, const ferrocu_tensor_file* file,
                                        const ferrocu_tensor_request* requests, size_t count,
                                        void** pointers, void** allocation);

/* These write as ferrocu_write_file does. An array may be NULL if its count is 0, and the name of
 * the tensor for a .npy file may be too. */
ferrocu_status ferrocu_save_safetensors(CUstream stream, const ferrocu_tensor* tensors,
                                        size_t count, const ferrocu_metadata* metadata,
                                        size_t metadata_count, const char* path);
ferrocu_status ferrocu_save_npy(CUstream stream, const ferrocu_tensor* tensor, const char* path);

#ifdef __cplusplus
}
#endif

#endif
