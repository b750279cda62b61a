// The rows for the four C headers.
#include <cuda_drv.h>
#include <cuda_utils.h>
#include <ferrocu.h>
#include <gpu_mem_util.h>

#include <unistd.h>

#include "sweep.hpp"

namespace sweep {
namespace {

constexpr int count = Trial::count;
constexpr std::size_t bytes = count * sizeof(int);

/// Whether a value is the one that its type reports a failure with.
bool says_failed(ferrocu_status status) {
    return status != FERROCU_OK && status == ferrocu_last_status();
}

bool says_failed(int value) {
    return value == -1;
}

bool says_failed(bool answer) {
    return !answer;
}

bool says_failed(const void* pointer) {
    return pointer == nullptr;
}

bool says_failed(int3 values) {
    return values.x == -1;
}

void hear(const char* function, ferrocu_status status, const char* message, void* heard) {
    const Kind kind = status == FERROCU_DEVICE_FAULT    ? Kind::device_fault
                      : status == FERROCU_OUT_OF_MEMORY ? Kind::out_of_memory
                                                        : Kind::other;
    static_cast<std::optional<cu::CudaError>*>(heard)->emplace(kind, function, message);
}

/// What a C function returns, or the failure that it gave to the error handler.
template <class Call>
auto result_of(const char* function, const Call& call) -> cu::Result<decltype(call())> {
    tried_c_functions().insert(function);
    std::optional<cu::CudaError> heard;
    ferrocu_set_error_handler(hear, &heard);
    auto value = call();
    ferrocu_set_error_handler(nullptr, nullptr);
    if (heard) {
        CHECK(says_failed(value));
        return cu::fail(*heard);
    }
    return value;
}

#define RESULT_OF(function, ...) result_of(#function, [&] { return function(__VA_ARGS__); })
#define C(...) TRIED(RESULT_OF(__VA_ARGS__))
/// The same, for a function that must leave `output` alone if it fails.
#define C_INTO(output, ...)                                                                        \
    t([&] { return RESULT_OF(__VA_ARGS__); }, [&, old = (output)] { return (output) == old; })

void c_devices(Trial& t) {
    int number = -1;
    C_INTO(number, ferrocu_device_count, &number);
    CHECK(number == 2);
    C_INTO(number, ferrocu_device_find, "cuda:1", &number);
    ferrocu_device_properties is{};
    C_INTO(is.sm_count, ferrocu_device_get_properties, number, &is);
    CHECK(is.has_dma_buf == 1);
    C(initialize_drv);
    C_INTO(number, get_dev_attribute, &number, 0, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
    CHECK(number == 32);
}

void limits(Trial& t) {
    CHECK(C(get_max_nblock).y == 65535);
    CHECK(C(get_max_nthread) == 1024);
    CHECK(C(get_max_shmem_size) == 48 * 1024);
    CHECK(C(get_major) == 9);
    CHECK(C(get_cuda_arch) == C(read_CUDA_ARCH));
    CHECK(C(has_stream_priorities));
    CHECK(C(high_stream_priority) < C(low_stream_priority));
}

void start_and_stop(Trial& t) {
    t.may_switch = true;
    C_INTO(get_gpu_ind(), start_gpu, 2, 1, nullptr, 0);
    C_INTO(get_gpu_ind(), stop_gpu);
    CHECK(get_gpu_ind() == -1);
}

/// Contexts that a row makes. They are destroyed even if a sticky fault ends it first.
struct Made {
    std::array<CUcontext, 2> contexts{};

    ~Made() {
        for (CUcontext context : contexts) {
            if (context != nullptr && std::uncaught_exceptions() != 0) {
                ferrocu_context_destroy(context);
            }
        }
    }
};

/// Leaves a stream and memory in the context, for it to take along.
void use_and_destroy(Trial& t, CUcontext context) {
    CUstream stream = nullptr;
    void* memory = nullptr;
    C_INTO(stream, ferrocu_stream_create, context, 0, &stream);
    REQUIRE(ferrocu_allocate(stream, bytes, &memory) == FERROCU_OK);
    REQUIRE(ferrocu_free(stream, memory) == FERROCU_OK);
    C(ferrocu_context_synchronize, context);
    C(ferrocu_context_destroy, context);
}

void contexts(Trial& t) {
    CUcontext primary = nullptr;
    C_INTO(primary, ferrocu_context_primary, 0, &primary);
    CHECK(primary == t.context.native());
    Made made;
    CUcontext& context = made.contexts[0];
    C_INTO(context, ferrocu_context_create, 0, &context);
    use_and_destroy(t, context);
}

void partitions(Trial& t) {
    std::array sm_counts{9U, 17U};
    Made made;
    auto& parts = made.contexts;
    C_INTO(sm_counts, ferrocu_context_partition, 0, sm_counts.data(), 2, parts.data());
    CHECK(sm_counts == std::array{8U, 16U});
    use_and_destroy(t, parts[0]);
    REQUIRE(ferrocu_context_destroy(parts[1]) == FERROCU_OK);
}

void legacy_context(Trial& t, int sm_count) {
    Made made;
    CUcontext& context = made.contexts[0];
    t.may_switch = true;
    C_INTO(context, initialize_ctx, 0, &context, sm_count, nullptr, nullptr, true);
    CHECK(current_context() == context);
    CUstream stream = nullptr;
    C_INTO(stream, initialize_stream, context, &stream, 0);
    C(stream_sync, context, stream);
    C(ferrocu_stream_destroy, stream);
    C(ferrocu_context_destroy, context);
}

/// Frees a C object even if a sticky fault ends its row.
template <class T, auto Destroy>
struct Owned {
    ~Owned() { Destroy(handle); }

    T handle = nullptr;
};

void c_events(Trial& t) {
    Owned<CUevent, ferrocu_event_destroy> event;
    Owned<CUstream, ferrocu_stream_destroy> stream;
    double seconds = -1;
    C_INTO(stream.handle, ferrocu_stream_create_blocking, t.context.native(), 0, &stream.handle);
    C_INTO(event.handle, ferrocu_event_create, t.context.native(), FERROCU_EVENT_TIMED,
           &event.handle);
    C(ferrocu_stream_record, stream.handle, event.handle);
    C(ferrocu_stream_wait_for_event, t.other.native(), event.handle);
    C(ferrocu_note_use_of_range, stream.handle, t.target.as_ptr(), 4, 1);
    C(ferrocu_event_synchronize, event.handle);
    C_INTO(seconds, ferrocu_event_elapsed, event.handle, event.handle, &seconds);
    C(ferrocu_event_destroy, event.handle);
    event.handle = nullptr;
}

void c_modules(Trial& t) {
    const Scratch folder;
    const std::string path =
        folder.write("code", {std::begin(authored_fatbin), std::end(authored_fatbin)});
    Owned<ferrocu_module*, ferrocu_module_destroy> loaded;
    Owned<ferrocu_module*, ferrocu_module_destroy> compiled;
    const char* log = nullptr;
    void* variable = nullptr;
    C_INTO(loaded.handle, ferrocu_module_load_file, t.context.native(), path.c_str(),
           &loaded.handle);
    C_INTO(variable, ferrocu_module_get_global, loaded.handle, "launches", &variable, nullptr);
    C_INTO(log, ferrocu_module_get_log, loaded.handle, &log);
    if (has_nvrtc(t.context)) {
        C_INTO(compiled.handle, ferrocu_module_compile, t.context.native(), "", nullptr,
               &compiled.handle);
    }
    tried_c_functions().insert("ferrocu_module_compile");
}

void c_launches(Trial& t) {
    Owned<ferrocu_module*, ferrocu_module_destroy> module;
    Owned<ferrocu_graph*, ferrocu_graph_destroy> graph;
    const ferrocu_kernel* kernel = nullptr;
    const char* const* names = nullptr;
    std::size_t found = 0;
    ferrocu_grid grid = ferrocu_grid_covering(64, 32);
    C_INTO(module.handle, ferrocu_module_load, t.context.native(), hopper_fatbin,
           sizeof hopper_fatbin, &module.handle);
    C_INTO(names, ferrocu_module_list_kernels, module.handle, &names, &found);
    C_INTO(kernel, ferrocu_module_get_kernel, module.handle, "count_blocks", &kernel);
    int* counter = t.target.as_ptr();
    const ferrocu_argument argument = FERROCU_ARGUMENT(counter);
    C(ferrocu_launch, t.other.native(), kernel, grid, &argument, 1);
    CHECK(contents(t.target)[0] == 2);
    C_INTO(grid.blocks.x, ferrocu_kernel_occupy, kernel, t.context.native(), &grid);

    const ferrocu_work work = [](CUstream stream, void* to) {
        const int zero = 0;
        return ferrocu_fill(stream, to, 1, &zero, sizeof zero);
    };
    C_INTO(graph.handle, ferrocu_graph_capture, t.other.native(), work, counter, &graph.handle);
    C(ferrocu_graph_update, t.other.native(), work, counter, graph.handle);
    C(ferrocu_graph_launch, t.other.native(), graph.handle);
    CHECK(contents(t.target)[0] == 0);
}

void queued(Trial& t) {
    CUstream stream = t.other.native();
    Ints back(count);
    ferrocu_pending* pending = nullptr;
    // A sticky fault ends the row early, with the copy still using `back`.
    const std::unique_ptr<ferrocu_pending*, void (*)(ferrocu_pending**)> finish(
        &pending, [](ferrocu_pending** last) {
            ferrocu_pending_wait(*last);
            ferrocu_pending_release(*last);
        });
    C_INTO(pending, ferrocu_copy_async, stream, t.known.data(), t.target.as_ptr(), bytes, 0,
           nullptr, nullptr, &pending);
    C(ferrocu_pending_wait, pending);
    ferrocu_pending_release(std::exchange(pending, nullptr));
    C_INTO(pending, ferrocu_copy_async, stream, t.target.as_ptr(), back.data(), bytes,
           FERROCU_COPY_EXCLUSIVE, nullptr, nullptr, &pending);
    const auto event = must(t.other.record());
    int is_done = 0;
    C_INTO(is_done, ferrocu_event_synchronize_for, event.native(), 60, &is_done);
    C_INTO(is_done, ferrocu_stream_synchronize_for, stream, 60, &is_done);
    C_INTO(is_done, ferrocu_pending_wait_for, pending, 60, &is_done);
    CHECK((is_done == 1 && back == t.known));
}

void files(Trial& t) {
    CUstream stream = nullptr;
    REQUIRE(ferrocu_stream_create(t.context.native(), 0, &stream) == FERROCU_OK);
    const Scratch folder;
    const std::string name = folder.write("saved", "old");
    const char* path = name.c_str();
    C_INTO(folder.read("saved"), ferrocu_write_file, stream, t.source.as_ptr(), bytes, path);
    C(ferrocu_read_file, stream, path, 0, t.target.as_ptr(), bytes);
    t.expect_known(t.target);
    std::pair<void*, std::size_t> loaded{};
    C_INTO(loaded, ferrocu_load_file, stream, path, &loaded.first, &loaded.second);

    const std::size_t length = count;
    const ferrocu_tensor tensor{"t", FERROCU_I32, 1, &length, bytes, loaded.first};
    C_INTO(folder.read("saved"), ferrocu_save_npy, stream, &tensor, path);
    C_INTO(folder.read("saved"), ferrocu_save_safetensors, stream, &tensor, 1, nullptr, 0, path);
    REQUIRE(ferrocu_free(stream, loaded.first) == FERROCU_OK);

    ferrocu_tensor_file* file = nullptr;
    C(ferrocu_tensor_file_open, path, &file);
    const std::shared_ptr<ferrocu_tensor_file> closer(file, ferrocu_tensor_file_close);
    const ferrocu_tensor* listed = nullptr;
    const ferrocu_metadata* metadata = nullptr;
    C(ferrocu_tensor_file_get_metadata, file, &metadata, &loaded.second);
    C(ferrocu_tensor_file_list, file, &listed, &loaded.second);
    C(ferrocu_tensor_file_find, file, "t", &listed);
    std::pair<void*, void*> placed{};
    C_INTO(placed, ferrocu_tensor_file_load, stream, file, nullptr, 1, &placed.first,
           &placed.second);
    t.expect_known(must(cu::DeviceSpan<int>::untracked(static_cast<int*>(placed.first), count)));
    REQUIRE(ferrocu_free(stream, placed.second) == FERROCU_OK);
    REQUIRE(ferrocu_stream_destroy(stream) == FERROCU_OK);
}

void pool_memory(Trial& t) {
    CUcontext context = t.context.native();
    CUstream stream = nullptr;
    REQUIRE(ferrocu_stream_create(context, 0, &stream) == FERROCU_OK);
    void* device = nullptr;
    void* pinned = nullptr;
    C_INTO(device, ferrocu_allocate, stream, bytes, &device);
    C_INTO(pinned, ferrocu_allocate_pinned, context, bytes, &pinned);
    C(ferrocu_copy, stream, t.known.data(), device, bytes);
    C(ferrocu_copy, stream, device, pinned, bytes);
    C(ferrocu_stream_wait_for, t.stream.native(), stream);
    C(ferrocu_copy, t.stream.native(), pinned, t.target.as_ptr(), bytes);
    C(ferrocu_set_ordered, device, 0);
    C(ferrocu_note_use, t.stream.native(), device);
    C(ferrocu_free, stream, device);
    C(ferrocu_free, stream, pinned);
    C(ferrocu_stream_synchronize, stream);
    C(ferrocu_stream_destroy, stream);
    t.expect_known(t.target);
    C(ferrocu_pool_trim, context);
    ferrocu_pool_usage usage{};
    C_INTO(usage.live, ferrocu_pool_get_usage, context, &usage);
    CHECK(usage.live == 2 * bytes);
    ferrocu_staging_state staging{};
    C_INTO(staging.threads, ferrocu_staging_get_state, &staging);
}

void shapes(Trial& t) {
    CUstream stream = t.stream.native();
    const ferrocu_placement all{{32, 8, 4}, {0, 0, 0}};
    C(ferrocu_copy_box, stream, t.known.data(), all, t.target.as_ptr(), all, all.shape, 4);
    t.expect_known(t.target);
    const std::array<ferrocu_piece, 2> pieces{
        {{t.known.data(), t.target.as_ptr(), 8},
         {t.source.as_ptr() + 2, t.target.as_ptr() + 2, bytes - 8}}};
    C(ferrocu_copy_batch, stream, pieces.data(), pieces.size());
    t.expect_known(t.target);
    const int value = 5;
    C(ferrocu_fill, stream, t.target.as_ptr(), count, &value, sizeof value);
    must(t.stream.synchronize());
    CHECK(contents(t.target) == Ints(count, value));
}

void pinning(Trial& t) {
    Ints memory(count);
    const auto kind = [&] { return must(cu::inspect(memory.data())).kind; };
    C_INTO(kind(), ferrocu_register, t.context.native(), memory.data(), bytes);
    C_INTO(kind(), ferrocu_unregister, memory.data());
    const auto guard = must(t.context.enter());
    C_INTO(kind(), pin_host_mem_with_cuda, memory.data(), bytes);
    REQUIRE(ferrocu_unregister(memory.data()) == FERROCU_OK);
}

void c_rdma(Trial& t) {
    void* memory = nullptr;
    int descriptor = -1;
    std::uint64_t offset = 0;
    C_INTO(memory, ferrocu_allocate_rdma, t.context.native(), bytes, &memory);
    // A sticky fault ends the row here, even where the call succeeds.
    const std::shared_ptr<int> closer(
        &descriptor, [](const int* given) { CHECK((*given == -1 || close(*given) == 0)); });
    C_INTO(descriptor, ferrocu_export_dma_buf, memory, bytes, &descriptor, &offset);
    CHECK(descriptor != -1);
    C(ferrocu_free, t.stream.native(), memory);

    C_INTO(memory, ferrocu_allocate_rdma_pinned, t.context.native(), bytes, &memory);
    C(ferrocu_free, t.stream.native(), memory);

    const std::string address = gpu().properties().pci_address.to_string();
    t.may_switch = true;
    memory = C(work_buffer_alloc, bytes, 1, address.c_str());
    TRIED(result_of("work_buffer_free", [&] { return work_buffer_free(memory, 1), -1; }));
}

void legacy_transfers(Trial& t, bool blocks) {
    CUcontext context = t.context.native();
    CUstream stream = t.stream.native();
    CUstream* on = blocks ? nullptr : &stream;
    Ints sent = pattern(blocks ? count : staged_count);
    Ints back(sent.size());
    const std::size_t size = sent.size() * sizeof(int);
    void* device = C(alloc_dev_mem, context, size);
    C(transfer_host_to_device, context, device, sent.data(), size, on);
    C(transfer_device_to_device, context, t.target.as_ptr(), device, bytes, on);
    C(transfer_device_to_host, context, back.data(), device, size, on);
    C(free_dev_mem, context, device);
    CHECK(back == sent);
    t.expect_known(t.target);
}

#define ARRAY_ROW(kind)                                                                            \
    Row {                                                                                          \
        "allocate" #kind "_T and its kin", [](Trial& t) {                                          \
            const auto guard = must(t.context.enter());                                            \
            std::pair<void*, int> array{nullptr, 1};                                               \
            auto* data = &array.first;                                                             \
            C_INTO(array, allocate##kind##_T, data, 1, 4);                                         \
            C_INTO(array, reallocate##kind##_T, data, &array.second, count, 1, 4);                 \
            REQUIRE(copy_HtoD_T(t.known.data(), t.target.as_ptr(), count, 4) == 0);                \
            REQUIRE(ferrocu_copy(nullptr, t.target.as_ptr(), *data, bytes) == FERROCU_OK);         \
            C_INTO(array, resize##kind##_T, data, &array.second, count, 2 * count, 1, 4);          \
            t.expect_known(must(cu::DeviceSpan<int>::untracked(static_cast<int*>(*data), count))); \
            C_INTO(array, deallocate##kind##_T, data);                                             \
        }                                                                                          \
    }

void array_copies(Trial& t) {
    const auto guard = must(t.context.enter());
    CUstream stream = t.stream.native();
    int* device = t.target.as_ptr();
    Ints host = t.known;
    C(copy_HtoD_T, host.data(), device, count, 4);
    t.expect_known(t.target);
    C(copy_HtoD_async_T, host.data(), device, count, stream, 4);
    t.expect_known(t.target);
    C(copy_DtoD_T, t.source.as_ptr(), device, count, 4);
    t.expect_known(t.target);
    C(copy_DtoD_async_T, t.source.as_ptr(), device, count, stream, 4);
    t.expect_known(t.target);
    C(copy3D_HtoD_T, host.data(), device, 0, 0, 0, 32, 8, 0, 0, 0, 32, 8, 4, 32, 8, 4);
    host.assign(count, 0);
    C(copy3D_DtoH_T, device, host.data(), 0, 0, 0, 32, 8, 0, 0, 0, 32, 8, 4, 32, 8, 4);
    CHECK(host == t.known);
}

void array_fills(Trial& t) {
    const auto guard = must(t.context.enter());
    CUstream stream = t.stream.native();
    int* device = t.target.as_ptr();
    Ints host(3, 9);
    C(set_gpu_array_T, device, 3, 0xff, 4);
    C(clear_gpu_array_T, device, 1, 4);
    C(copy_DtoH_T, device, host.data(), 3, 4);
    CHECK(host == Ints{0, -1, -1});
    const Scratch folder;
    const std::string path = folder.write("saved", "old");
    C(set_gpu_array_async_T, device, 1, 0xff, stream, 4);
    C(clear_gpu_array_async_T, device + 1, 3, stream, 4);
    C(copy_DtoH_async_T, device, host.data(), 3, stream, 4);
    CHECK(host == Ints{-1, 0, 0});
    C_INTO(folder.read("saved"), save_float3, 1, reinterpret_cast<float3*>(device + 1),
           path.c_str());
    CHECK(folder.read("saved") == "0 0 0\n");
}

} // namespace

std::set<std::string>& tried_c_functions() {
    static std::set<std::string> names;
    return names;
}

Rows c_rows() {
    return {
        {"C devices", c_devices},
        {"the GPU's limits", limits},
        {"start_gpu and stop_gpu", start_and_stop},
        {"C contexts", contexts},
        {"C partitions", partitions},
        {"initialize_ctx for a whole GPU", [](Trial& t) { legacy_context(t, 0); }},
        {"initialize_ctx for a partition", [](Trial& t) { legacy_context(t, 8); }},
        {"C pool memory", pool_memory},
        {"C boxes, batches and fills", shapes},
        {"C queued copies and timed waits", queued},
        {"C files", files},
        {"C events", c_events},
        {"C modules", c_modules},
        {"C launches and graphs", c_launches},
        {"C pinning", pinning},
        {"C RDMA memory", c_rdma},
        {"blocking legacy transfers", [](Trial& t) { legacy_transfers(t, true); }},
        {"staged legacy transfers", [](Trial& t) { legacy_transfers(t, false); }},
        ARRAY_ROW(),
        ARRAY_ROW(_host),
        ARRAY_ROW(_unified),
        {"array copies", array_copies},
        {"array fills and text", array_fills},
    };
}

} // namespace sweep
