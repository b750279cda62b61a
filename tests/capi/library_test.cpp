// What the shared library promises to the loader.
#include "harness.hpp"

#include <regex>
#include <set>
#include <sstream>

namespace {

const std::string library = "capi/libferrocu.so.0";

std::set<std::string> words_of(const std::string& text) {
    std::istringstream words(text);
    std::set<std::string> found;
    for (std::string word; words >> word;) {
        found.insert(word);
    }
    return found;
}

// The C functions that the manual documents.
constexpr const char* exported = R"(
    ferrocu_allocate ferrocu_allocate_pinned ferrocu_allocate_rdma ferrocu_context_create
    ferrocu_context_destroy ferrocu_context_partition ferrocu_context_primary
    ferrocu_context_synchronize ferrocu_copy ferrocu_copy_batch ferrocu_copy_box
    ferrocu_device_count ferrocu_device_get_properties ferrocu_device_find ferrocu_export_dma_buf
    ferrocu_fill ferrocu_free ferrocu_last_error ferrocu_last_status ferrocu_note_use
    ferrocu_set_ordered ferrocu_allocate_rdma_pinned
    ferrocu_register ferrocu_pool_get_usage ferrocu_pool_trim ferrocu_print_error
    ferrocu_print_error_and_exit ferrocu_set_error_handler ferrocu_status_name
    ferrocu_stream_create ferrocu_stream_destroy ferrocu_stream_synchronize ferrocu_stream_wait_for
    ferrocu_staging_get_state ferrocu_unregister ferrocu_version
    ferrocu_copy_async ferrocu_pending_wait ferrocu_pending_wait_for ferrocu_pending_release
    ferrocu_stream_synchronize_for ferrocu_event_synchronize_for
    ferrocu_read_file ferrocu_load_file ferrocu_write_file ferrocu_element_type_name
    ferrocu_tensor_file_open ferrocu_tensor_file_close ferrocu_tensor_file_list
    ferrocu_tensor_file_find ferrocu_tensor_file_get_metadata ferrocu_tensor_file_load
    ferrocu_save_safetensors ferrocu_save_npy
    ferrocu_stream_create_blocking ferrocu_stream_record ferrocu_stream_wait_for_event
    ferrocu_event_create ferrocu_event_destroy ferrocu_event_elapsed ferrocu_event_synchronize
    ferrocu_module_load ferrocu_module_load_file ferrocu_module_compile ferrocu_module_destroy
    ferrocu_module_get_log ferrocu_module_list_kernels ferrocu_module_get_kernel
    ferrocu_module_get_global ferrocu_grid_covering ferrocu_kernel_occupy ferrocu_launch
    ferrocu_graph_capture ferrocu_graph_update ferrocu_graph_launch ferrocu_graph_destroy
    ferrocu_note_use_of_range

    alloc_dev_mem free_dev_mem get_dev_attribute initialize_ctx initialize_drv initialize_stream
    pin_host_mem_with_cuda stream_sync transfer_device_to_device transfer_device_to_host
    transfer_host_to_device

    allocate_T allocate_host_T allocate_unified_T clear_gpu_array_T clear_gpu_array_async_T
    copy3D_DtoH_T copy3D_HtoD_T copy_DtoD_T copy_DtoD_async_T copy_DtoH_T copy_DtoH_async_T
    copy_HtoD_T copy_HtoD_async_T deallocate_T deallocate_host_T deallocate_unified_T
    get_cuda_arch get_gpu_ind get_major get_max_nblock get_max_nthread get_max_shmem_size
    gpu_range_start gpu_range_stop has_stream_priorities high_stream_priority
    low_stream_priority read_CUDA_ARCH reallocate_T reallocate_host_T reallocate_unified_T
    resize_T resize_host_T resize_unified_T save_float3 set_gpu_array_T set_gpu_array_async_T
    start_gpu stop_gpu ferrocu_unchecked_failure

    work_buffer_alloc work_buffer_free
)";

} // namespace

TEST_CASE("the shared library exports the C API, the namespace ferrocu and nothing else") {
    const auto listed =
        test::run({"nm", "--dynamic", "--defined-only", "--portability", test::built(library)});
    if (listed.status == 127) {
        SKIP("needs nm");
    }
    REQUIRE_MESSAGE(listed.status == 0, listed.output);
    auto missing = words_of(exported);
    const std::regex in_namespace("^_Z(T[ISV])?NK?7ferrocu");
    const std::regex original(R"(^_Z(\d+))");
    const auto documented = missing;
    int cpp_names = 0;
    std::istringstream lines(listed.output);
    for (std::string line; std::getline(lines, line);) {
        const std::string name = line.substr(0, line.find(' '));
        // cuda_utils.h's are there with C++ linkage too, which relinked.cpp checks.
        if (std::smatch length; std::regex_search(name, length, original)) {
            const std::string rest = length.suffix();
            CHECK_MESSAGE(documented.contains(rest.substr(0, std::stoul(length[1]))), line);
            continue;
        }
        const bool is_cpp = std::regex_search(name, in_namespace);
        cpp_names += is_cpp ? 1 : 0;
        CHECK_MESSAGE((is_cpp || missing.erase(name) == 1), "also exported: ", line);
    }
    CHECK(cpp_names > 0);
    for (const std::string& name : missing) {
        FAIL_CHECK("not exported: ", name);
    }
}

TEST_CASE("the shared library has its soname, and needs no CUDA library to load") {
    const auto listed = test::run({"readelf", "--dynamic", test::built(library)}, {"LC_ALL=C"});
    if (listed.status == 127) {
        SKIP("needs readelf");
    }
    CHECK(listed.says("Library soname: [libferrocu.so.0]"));
    CHECK(listed.says("Shared library: [libc.so"));
    CHECK_FALSE(listed.says("[libcuda"));
    CHECK_FALSE(listed.says("[libnv"));
}
