// cudaGetDeviceProperties, from the driver's attributes.
#include "versions.hpp"

#include <cstddef>
#include <cstring>

namespace ferrocu::runtime {
namespace {

struct Field {
    /// `images` stands for all the limits of textures and surfaces, which stay 0.
    enum Kind { number, number_in_12, size, images } kind;
    CUdevice_attribute attribute;
};

/// The fields of `cudaDeviceProp` after `totalGlobalMem`, where the two versions part.
constexpr Field fields[] = {
    {Field::size, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK},
    {Field::number, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
    {Field::size, CU_DEVICE_ATTRIBUTE_MAX_PITCH},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z},
    {Field::number_in_12, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
    {Field::size, CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY},
    {Field::number, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
    {Field::number, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
    {Field::size, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT},
    {Field::size, CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT},
    {Field::number_in_12, CU_DEVICE_ATTRIBUTE_GPU_OVERLAP},
    {Field::number, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {Field::number_in_12, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT},
    {Field::number, CU_DEVICE_ATTRIBUTE_INTEGRATED},
    {Field::number, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY},
    {Field::number_in_12, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE},
    {Field::images, CU_DEVICE_ATTRIBUTE_MAX},
    {Field::size, CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT},
    {Field::number, CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS},
    {Field::number, CU_DEVICE_ATTRIBUTE_ECC_ENABLED},
    {Field::number, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID},
    {Field::number, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID},
    {Field::number, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID},
    {Field::number, CU_DEVICE_ATTRIBUTE_TCC_DRIVER},
    {Field::number, CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT},
    {Field::number, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
    {Field::number_in_12, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
    {Field::number, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
    {Field::number, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
    {Field::number, CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED},
    {Field::size, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
    {Field::number, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY},
    {Field::number, CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD},
    {Field::number, CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID},
    {Field::number, CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED},
    {Field::number_in_12, CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO},
    {Field::number, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS},
    {Field::number, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS},
    {Field::number, CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM},
    {Field::number, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH},
    {Field::number_in_12, CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH},
    {Field::size, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {Field::number, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES},
    {Field::number, CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR},
    {Field::number, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE},
    {Field::size, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK},
    {Field::number, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS},
    {Field::number, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING},
    {Field::number, CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES},
    {Field::number, CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED},
    {Field::number, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH},
    {Field::number, CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS},
};

constexpr std::size_t first_field = offsetof(cudaDeviceProp, sharedMemPerBlock);

constexpr std::size_t size_of(const Field& field, int version) {
    switch (field.kind) {
    case Field::number: return sizeof(int);
    case Field::number_in_12: return version == 12 ? sizeof(int) : 0;
    case Field::size: return sizeof(std::size_t);
    default: return (version == 12 ? 40 : 39) * sizeof(int);
    }
}

/// Calls `visit(field, offset)` for each that the version has, and gives the struct's size.
template <class Visit>
constexpr std::size_t lay_out(int version, const Visit& visit) {
    constexpr std::size_t reserved = 63 * sizeof(int);
    std::size_t offset = first_field;
    for (const Field& field : fields) {
        offset += field.kind == Field::size ? offset % sizeof(std::size_t) : 0;
        if (field.kind != Field::images && size_of(field, version) != 0) {
            visit(field, offset);
        }
        offset += size_of(field, version);
    }
    return offset + reserved;
}

static_assert(lay_out(CUDART_VERSION / 1000, [](const Field&, std::size_t) {}) ==
              sizeof(cudaDeviceProp));

} // namespace

cudaError_t get_properties(void* properties, int device) {
    return query([&] {
        require(properties != nullptr);
        cudaDeviceProp start{};
        check(cuDeviceGetName(start.name, sizeof start.name, device));
        check(cuDeviceGetUuid(&start.uuid, device));
        check(cuDeviceTotalMem(&start.totalGlobalMem, device));
        std::memset(properties, 0, lay_out(major_version, [](const Field&, std::size_t) {}));
        std::memcpy(properties, &start, first_field);
        lay_out(major_version, [&](const Field& field, std::size_t offset) {
            // What an older driver does not know of stays 0. A size's upper half is 0 too.
            int value = 0;
            cuDeviceGetAttribute(&value, field.attribute, device);
            std::memcpy(static_cast<std::byte*>(properties) + offset, &value, sizeof value);
        });
    });
}

} // namespace ferrocu::runtime
