// Loading a kernel, and finding out what it takes.
#include <ferrocu/try.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.kernel.detail;
import ferrocu.kernel.check;
import ferrocu.kernel.names;

namespace ferrocu {

using namespace detail;

namespace {

/// Reads the attributes. For a kernel of our own it lifts the limits of 48 KiB of shared memory
/// and of 8 blocks in a cluster, which costs smaller launches nothing.
Result<KernelAttributes> prepare(CUkernel kernel, const Device& device, bool is_ours) {
    const RelaxedCaptureScope relaxed;
    KernelAttributes all;
    const auto read = [&]<class T>(T& member, CUfunction_attribute which) -> Result<> {
        int value = 0;
        FERROCU_TRY(api().kernel_get_attribute(&value, which, kernel, device.native()));
        member = static_cast<T>(value);
        return {};
    };
    FERROCU_TRY(read(all.registers, CU_FUNC_ATTRIBUTE_NUM_REGS));
    FERROCU_TRY(read(all.local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES));
    FERROCU_TRY(read(all.constant_bytes, CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES));
    FERROCU_TRY(read(all.static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
    FERROCU_TRY(read(all.max_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
    FERROCU_TRY(read(all.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
    FERROCU_TRY(read(all.ptx_version, CU_FUNC_ATTRIBUTE_PTX_VERSION));
    FERROCU_TRY(read(all.binary_version, CU_FUNC_ATTRIBUTE_BINARY_VERSION));
    if (has_clusters(device)) {
        Dim3 sides;
        FERROCU_TRY(read(sides.x, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH));
        if (sides.x != 0) {
            FERROCU_TRY(read(sides.y, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT));
            FERROCU_TRY(read(sides.z, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH));
            all.cluster = sides;
        }
        if (is_ours) {
            FERROCU_TRY(api().kernel_set_attribute(
                CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, kernel, device.native()));
        }
    }

    const int most =
        FERROCU_TRY(device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)) -
        static_cast<int>(all.static_shared_bytes);
    if (is_ours && most > static_cast<int>(all.max_shared_bytes)) {
        FERROCU_TRY(api().kernel_set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                               most, kernel, device.native()));
        all.max_shared_bytes = static_cast<std::size_t>(most);
    }
    return all;
}

/// A context of the device is current.
Result<KernelAttributes> read_attributes(const KernelState& kernel, const Device& device) {
    auto all = FERROCU_TRY(prepare(kernel.handle, device, kernel.is_ours));
    if (!kernel.is_ours) {
        // Its owner may have set the limit on this context's function, which overrides the
        // kernel's.
        static const driver::Entry<PFN_cuFuncGetAttribute_v2020> get("cuFuncGetAttribute", 2020);
        int bytes = 0;
        CUfunction function = FERROCU_TRY(function_of(kernel.handle));
        FERROCU_TRY(get(&bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function));
        all.max_shared_bytes = static_cast<std::size_t>(bytes);
    }
    return all;
}

/// No value if neither the driver nor the image tells.
Result<std::optional<std::size_t>> parameter_count(CUkernel kernel,
                                                   const KernelDeclaration& declared) {
    // The headers before CUDA 13.2 lack its type.
    static const driver::Entry<CUresult (*)(CUkernel, std::size_t*)> get("cuKernelGetParamCount",
                                                                         13020);
    if (get.is_available()) {
        std::size_t count = 0;
        FERROCU_TRY(get(kernel, &count));
        return count;
    }
    return declared.from_ptx ? std::optional(declared.from_ptx->size()) : declared.count;
}

Result<std::vector<std::size_t>> parameter_sizes(CUkernel kernel,
                                                 const KernelDeclaration& declared) {
    const auto count = FERROCU_TRY(parameter_count(kernel, declared));
    std::vector<std::size_t> sizes;
    while (!count || sizes.size() < *count) {
        std::size_t offset = 0;
        std::size_t size = 0;
        const CUresult code = api().kernel_get_param_info.raw(kernel, sizes.size(), &offset, &size);
        // With no count, only this error shows the end. Debuggers report it, but a launch with too
        // few arguments would crash.
        if (code == CUDA_ERROR_INVALID_VALUE) {
            break;
        }
        if (code != CUDA_SUCCESS) {
            return fail(code, "read a kernel's parameters");
        }
        sizes.push_back(size);
    }
    return sizes;
}

} // namespace

Result<CUfunction> detail::function_of(CUkernel kernel) {
    CUfunction function = nullptr;
    FERROCU_TRY(retry_when_full([&] { return api().kernel_get_function(&function, kernel); }));
    return function;
}

Result<KernelAttributes> detail::attributes_on(const KernelState& kernel, const Device& device) {
    return kernel.is_ours && device == kernel.context->device ? kernel.attributes
                                                              : read_attributes(kernel, device);
}

Result<Kernel> detail::KernelAccess::open(KernelState state, const char* symbol,
                                          KernelDeclaration declared) {
    const auto scope = FERROCU_TRY(state.context->enter());
    // Loading waits for the whole context, which is better done here than in the first launch.
    state.function = FERROCU_TRY(function_of(state.handle));
    state.attributes = FERROCU_TRY(read_attributes(state, state.context->device));
    state.reads_pageable_memory = FERROCU_TRY(can_read_pageable_memory(state.context->device));
    std::optional<std::vector<std::size_t>> sizes;
    if (api().kernel_get_param_info.is_available()) {
        sizes = FERROCU_TRY(parameter_sizes(state.handle, declared));
    }
    if (symbol == nullptr && api().kernel_get_name.is_available()) {
        FERROCU_TRY(api().kernel_get_name(&symbol, state.handle));
    }
    if (state.name.empty()) {
        state.name = symbol != nullptr ? KernelName(symbol).plain : "a kernel";
    }
    if (symbol != nullptr && !declared.from_type) {
        declared.from_type = parse_parameters(demangle(symbol));
    }
    state.signature = KernelSignature::of(std::move(declared), sizes);
    return Kernel(std::make_shared<const KernelState>(std::move(state)));
}

Result<Kernel> Kernel::borrow(const Context& context, CUkernel handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "borrow a kernel", "it is null");
    }
    return KernelAccess::open({record_of(context).ref(), nullptr, handle, "a borrowed kernel"},
                              nullptr, {});
}

CUkernel Kernel::native() const noexcept {
    return state_->handle;
}

const std::string& Kernel::name() const noexcept {
    return state_->name;
}

const KernelAttributes& Kernel::attributes() const noexcept {
    return state_->attributes;
}

Result<> Kernel::check_signature(std::span<const ArgumentType> types) const {
    return check_parameters(*state_, types).map_error([&](const CudaError& error) {
        return error.during("give a signature to " + name());
    });
}

} // namespace ferrocu
