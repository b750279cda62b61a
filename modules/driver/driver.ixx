module;

#include <cuda.h>
#include <cudaTypedefs.h>
#ifdef FERROCU_DETAIL_HEADERS
#include <gsl/pointers>
#endif

/// The driver's entry points: the escape hatch for calls that the other modules do not make.
///
///     const auto* api = FERROCU_TRY(ferrocu::driver::load());
///     FERROCU_TRY(api->mem_get_info(&free, &total));
///
/// Safety: these are the driver's own functions, with the driver's own rules.
export module ferrocu.driver;

import ferrocu.std;
import ferrocu.error;

extern "C++" {
export namespace ferrocu::detail {

/// `CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER`, which the headers of CUDA 12 lack.
inline constexpr auto needs_newer_driver = static_cast<CUresult>(36);

[[nodiscard]] void* resolve(const char* name, int version) noexcept;
[[nodiscard]] CudaError call_error(CUresult code, const char* name, int version);

} // namespace ferrocu::detail

export namespace ferrocu::driver {

template <class Function>
class Entry;

/// One driver function, with the signature that it had in one CUDA version.
///
/// For a function that `Api` lacks, make your own once `load` has succeeded:
///
///     const Entry<PFN_cuCtxGetLimit_v3010> get_limit("cuCtxGetLimit", 3010);
template <class... Parameters>
class Entry<CUresult (*)(Parameters...)> {
public:
    Entry(const char* name, int version) noexcept
        : function_(reinterpret_cast<CUresult (*)(Parameters...)>(detail::resolve(name, version))),
          name_(name), version_(version) {}

    /// Whether this driver has the function.
    [[nodiscard]] bool is_available() const noexcept { return function_ != nullptr; }

    /// Calls it. If the driver lacks it, the error says which driver is needed.
    [[nodiscard]] Result<> operator()(Parameters... arguments) const {
        const CUresult code = raw(arguments...);
        if (code != CUDA_SUCCESS) [[unlikely]] {
            return fail(detail::call_error(code, name_, version_));
        }
        return {};
    }

    /// Calls it, and gives the driver's code as it is.
    CUresult raw(Parameters... arguments) const noexcept {
        return function_ != nullptr ? function_(arguments...) : detail::needs_newer_driver;
    }

private:
    CUresult (*function_)(Parameters...);
    const char* name_;
    int version_;
};

// One number picks both the type and the revision that is asked for, so they cannot disagree.
// Members are not named as in cuda.h, which makes many of those names macros.
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a name being declared
// clang-format off
#define FERROCU_ENTRY(member, function, version)                                                   \
    Entry<PFN_##function##_v##version> member{#function, version}
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

/// The functions that ferrocu uses.
struct Api {
    FERROCU_ENTRY(init, cuInit, 2000);

    FERROCU_ENTRY(device_get, cuDeviceGet, 2000);
    FERROCU_ENTRY(device_get_attribute, cuDeviceGetAttribute, 2000);
    FERROCU_ENTRY(device_get_count, cuDeviceGetCount, 2000);
    FERROCU_ENTRY(device_get_name, cuDeviceGetName, 2000);
    FERROCU_ENTRY(device_get_uuid, cuDeviceGetUuid, 11040);
    FERROCU_ENTRY(device_total_mem, cuDeviceTotalMem, 3020);
    FERROCU_ENTRY(device_primary_ctx_get_state, cuDevicePrimaryCtxGetState, 7000);
    FERROCU_ENTRY(device_primary_ctx_release, cuDevicePrimaryCtxRelease, 11000);
    FERROCU_ENTRY(device_primary_ctx_retain, cuDevicePrimaryCtxRetain, 7000);

    FERROCU_ENTRY(ctx_create, cuCtxCreate, 11040);
    FERROCU_ENTRY(ctx_destroy, cuCtxDestroy, 4000);
    FERROCU_ENTRY(ctx_get_current, cuCtxGetCurrent, 4000);
    FERROCU_ENTRY(ctx_get_device, cuCtxGetDevice, 2000);
    FERROCU_ENTRY(ctx_get_id, cuCtxGetId, 12000);
    FERROCU_ENTRY(ctx_get_stream_priority_range, cuCtxGetStreamPriorityRange, 5050);
    FERROCU_ENTRY(ctx_pop_current, cuCtxPopCurrent, 4000);
    FERROCU_ENTRY(ctx_push_current, cuCtxPushCurrent, 4000);
    FERROCU_ENTRY(ctx_set_current, cuCtxSetCurrent, 4000);
    FERROCU_ENTRY(ctx_synchronize, cuCtxSynchronize, 2000);

    FERROCU_ENTRY(ctx_from_green_ctx, cuCtxFromGreenCtx, 12040);
    FERROCU_ENTRY(dev_resource_generate_desc, cuDevResourceGenerateDesc, 12040);
    FERROCU_ENTRY(dev_sm_resource_split_by_count, cuDevSmResourceSplitByCount, 12040);
    FERROCU_ENTRY(device_get_dev_resource, cuDeviceGetDevResource, 12040);
    FERROCU_ENTRY(green_ctx_create, cuGreenCtxCreate, 12040);
    FERROCU_ENTRY(green_ctx_destroy, cuGreenCtxDestroy, 12040);
    FERROCU_ENTRY(green_ctx_get_dev_resource, cuGreenCtxGetDevResource, 12040);
    FERROCU_ENTRY(green_ctx_stream_create, cuGreenCtxStreamCreate, 12050);

    FERROCU_ENTRY(launch_host_func, cuLaunchHostFunc, 10000);
    FERROCU_ENTRY(stream_batch_mem_op, cuStreamBatchMemOp, 11070);
    FERROCU_ENTRY(stream_create_with_priority, cuStreamCreateWithPriority, 5050);
    FERROCU_ENTRY(stream_destroy, cuStreamDestroy, 4000);
    FERROCU_ENTRY(stream_get_ctx, cuStreamGetCtx, 9020);
    FERROCU_ENTRY(stream_get_contexts, cuStreamGetCtx, 12050);
    FERROCU_ENTRY(stream_get_green_ctx, cuStreamGetGreenCtx, 12040);
    FERROCU_ENTRY(stream_get_id, cuStreamGetId, 12000);
    FERROCU_ENTRY(stream_get_priority, cuStreamGetPriority, 5050);
    FERROCU_ENTRY(stream_query, cuStreamQuery, 2000);
    FERROCU_ENTRY(stream_synchronize, cuStreamSynchronize, 2000);
    FERROCU_ENTRY(stream_wait_event, cuStreamWaitEvent, 3020);

    FERROCU_ENTRY(event_create, cuEventCreate, 2000);
    FERROCU_ENTRY(event_destroy, cuEventDestroy, 4000);
    FERROCU_ENTRY(event_elapsed_time, cuEventElapsedTime, 2000);
    FERROCU_ENTRY(event_query, cuEventQuery, 2000);
    FERROCU_ENTRY(event_record, cuEventRecord, 2000);
    FERROCU_ENTRY(event_synchronize, cuEventSynchronize, 2000);

    FERROCU_ENTRY(graph_destroy, cuGraphDestroy, 10000);
    FERROCU_ENTRY(graph_exec_destroy, cuGraphExecDestroy, 10000);
    FERROCU_ENTRY(graph_exec_update, cuGraphExecUpdate, 12000);
    FERROCU_ENTRY(graph_instantiate_with_flags, cuGraphInstantiateWithFlags, 11040);
    FERROCU_ENTRY(graph_launch, cuGraphLaunch, 10000);
    FERROCU_ENTRY(stream_begin_capture, cuStreamBeginCapture, 10010);
    FERROCU_ENTRY(stream_end_capture, cuStreamEndCapture, 10000);
    FERROCU_ENTRY(stream_get_capture_info, cuStreamGetCaptureInfo, 11030);
    FERROCU_ENTRY(stream_is_capturing, cuStreamIsCapturing, 10000);
    FERROCU_ENTRY(stream_update_capture_dependencies, cuStreamUpdateCaptureDependencies, 11030);
    FERROCU_ENTRY(thread_exchange_stream_capture_mode, cuThreadExchangeStreamCaptureMode, 10010);

    FERROCU_ENTRY(mem_advise, cuMemAdvise, 8000);
    FERROCU_ENTRY(mem_alloc, cuMemAlloc, 3020);
    FERROCU_ENTRY(mem_alloc_managed, cuMemAllocManaged, 6000);
    FERROCU_ENTRY(mem_free, cuMemFree, 3020);
    FERROCU_ENTRY(mem_free_host, cuMemFreeHost, 2000);
    FERROCU_ENTRY(mem_get_info, cuMemGetInfo, 3020);
    FERROCU_ENTRY(mem_host_alloc, cuMemHostAlloc, 2020);
    FERROCU_ENTRY(mem_host_get_device_pointer, cuMemHostGetDevicePointer, 3020);
    FERROCU_ENTRY(mem_host_register, cuMemHostRegister, 6050);
    FERROCU_ENTRY(mem_host_unregister, cuMemHostUnregister, 4000);
    FERROCU_ENTRY(mem_prefetch_async, cuMemPrefetchAsync, 8000);
    FERROCU_ENTRY(pointer_get_attributes, cuPointerGetAttributes, 7000);

    FERROCU_ENTRY(mem_alloc_from_pool_async, cuMemAllocFromPoolAsync, 11020);
    FERROCU_ENTRY(mem_free_async, cuMemFreeAsync, 11020);
    FERROCU_ENTRY(mem_pool_create, cuMemPoolCreate, 11020);
    FERROCU_ENTRY(mem_pool_destroy, cuMemPoolDestroy, 11020);
    FERROCU_ENTRY(mem_pool_get_attribute, cuMemPoolGetAttribute, 11020);
    FERROCU_ENTRY(mem_pool_set_attribute, cuMemPoolSetAttribute, 11020);
    FERROCU_ENTRY(mem_pool_trim_to, cuMemPoolTrimTo, 11020);

    FERROCU_ENTRY(mem_address_free, cuMemAddressFree, 10020);
    FERROCU_ENTRY(mem_address_reserve, cuMemAddressReserve, 10020);
    FERROCU_ENTRY(mem_create, cuMemCreate, 10020);
    FERROCU_ENTRY(mem_export_to_shareable_handle, cuMemExportToShareableHandle, 10020);
    FERROCU_ENTRY(mem_import_from_shareable_handle, cuMemImportFromShareableHandle, 10020);
    FERROCU_ENTRY(mem_retain_allocation_handle, cuMemRetainAllocationHandle, 11000);
    FERROCU_ENTRY(mem_get_allocation_granularity, cuMemGetAllocationGranularity, 10020);
    FERROCU_ENTRY(mem_map, cuMemMap, 10020);
    FERROCU_ENTRY(mem_release, cuMemRelease, 10020);
    FERROCU_ENTRY(mem_set_access, cuMemSetAccess, 10020);
    FERROCU_ENTRY(mem_unmap, cuMemUnmap, 10020);

    FERROCU_ENTRY(memcpy_async, cuMemcpyAsync, 4000);
    FERROCU_ENTRY(memcpy_dtod_async, cuMemcpyDtoDAsync, 3020);
    FERROCU_ENTRY(memcpy_dtoh_async, cuMemcpyDtoHAsync, 3020);
    FERROCU_ENTRY(memcpy_htod, cuMemcpyHtoD, 3020);
    FERROCU_ENTRY(memcpy_htod_async, cuMemcpyHtoDAsync, 3020);
    FERROCU_ENTRY(memset_d8_async, cuMemsetD8Async, 3020);
    FERROCU_ENTRY(memset_d16_async, cuMemsetD16Async, 3020);
    FERROCU_ENTRY(memset_d32_async, cuMemsetD32Async, 3020);
    FERROCU_ENTRY(memcpy_3d_async, cuMemcpy3DAsync, 3020);
    FERROCU_ENTRY(memcpy_peer_async, cuMemcpyPeerAsync, 4000);

    FERROCU_ENTRY(kernel_get_attribute, cuKernelGetAttribute, 12000);
    FERROCU_ENTRY(kernel_get_function, cuKernelGetFunction, 12000);
    FERROCU_ENTRY(kernel_get_name, cuKernelGetName, 12030);
    FERROCU_ENTRY(kernel_get_param_info, cuKernelGetParamInfo, 12040);
    FERROCU_ENTRY(kernel_set_attribute, cuKernelSetAttribute, 12000);
    FERROCU_ENTRY(launch_kernel, cuLaunchKernel, 4000);
    FERROCU_ENTRY(launch_kernel_ex, cuLaunchKernelEx, 11060);
    FERROCU_ENTRY(library_enumerate_kernels, cuLibraryEnumerateKernels, 12040);
    FERROCU_ENTRY(library_get_global, cuLibraryGetGlobal, 12000);
    FERROCU_ENTRY(library_get_kernel_count, cuLibraryGetKernelCount, 12040);
    FERROCU_ENTRY(library_get_kernel, cuLibraryGetKernel, 12000);
    FERROCU_ENTRY(library_load_data, cuLibraryLoadData, 12000);
    FERROCU_ENTRY(library_unload, cuLibraryUnload, 12000);
    FERROCU_ENTRY(occupancy_max_active_blocks_per_multiprocessor,
                  cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050);
    FERROCU_ENTRY(occupancy_max_active_clusters, cuOccupancyMaxActiveClusters, 11070);

    FERROCU_ENTRY(array_3d_create, cuArray3DCreate, 3020);
    FERROCU_ENTRY(array_destroy, cuArrayDestroy, 2000);
    FERROCU_ENTRY(tensor_map_encode_tiled, cuTensorMapEncodeTiled, 12000);
    FERROCU_ENTRY(tex_object_create, cuTexObjectCreate, 5000);
    FERROCU_ENTRY(tex_object_destroy, cuTexObjectDestroy, 5000);

    FERROCU_ENTRY(ctx_disable_peer_access, cuCtxDisablePeerAccess, 4000);
    FERROCU_ENTRY(ctx_enable_peer_access, cuCtxEnablePeerAccess, 4000);
    FERROCU_ENTRY(device_can_access_peer, cuDeviceCanAccessPeer, 4000);
    FERROCU_ENTRY(flush_gpu_direct_rdma_writes, cuFlushGPUDirectRDMAWrites, 11030);
    FERROCU_ENTRY(ipc_close_mem_handle, cuIpcCloseMemHandle, 4010);
    FERROCU_ENTRY(ipc_get_event_handle, cuIpcGetEventHandle, 4010);
    FERROCU_ENTRY(ipc_get_mem_handle, cuIpcGetMemHandle, 4010);
    FERROCU_ENTRY(ipc_open_event_handle, cuIpcOpenEventHandle, 4010);
    FERROCU_ENTRY(ipc_open_mem_handle, cuIpcOpenMemHandle, 11000);
    FERROCU_ENTRY(mem_get_handle_for_address_range, cuMemGetHandleForAddressRange, 11070);
    FERROCU_ENTRY(mem_pool_set_access, cuMemPoolSetAccess, 11020);
    FERROCU_ENTRY(pointer_set_attribute, cuPointerSetAttribute, 6000);
};

#undef FERROCU_ENTRY

/// Loads and initialises the driver: `libcuda.so.1`, or the library that `FERROCU_DRIVER` names.
///
/// Errors: `no_driver`, `stub_driver`, `driver_mismatch` and `no_device`, each saying what to do;
/// `not_permitted` in a forked child.
[[nodiscard]] Result<gsl::not_null<const Api*>> load();

/// The newest CUDA version that the driver supports, as 1000 * major + 10 * minor.
[[nodiscard]] Result<int> version();

} // namespace ferrocu::driver
} // extern "C++"
