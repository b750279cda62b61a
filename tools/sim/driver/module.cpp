// Modules, libraries and the kernels in them.
#include "call.hpp"
#include "function.hpp"
#include "image.hpp"
#include "instance.hpp"
#include "stand_in.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/device.hpp"
#include "core/module.hpp"
#include "core/scheduler.hpp"

#include <algorithm>
#include <fstream>

using namespace ferrocu::sim;

namespace {

using FunctionPtr = std::shared_ptr<Function>;
using ModulePtr = std::shared_ptr<Module>;

/// Putting code on a GPU, or taking it off, waits for all work in the context.
void load_code(const Module& module, const ContextPtr& context) {
    const int gpu = architecture(context->device);
    const ptx::Unit* text = module.is_text ? &module.program->units.front() : nullptr;
    require(text == nullptr || (text->target <= gpu && gpu <= text->last_target),
            CUDA_ERROR_INVALID_PTX);
    drain(work_of(context));
    check_sticky();
}

void load_module(CUmodule* handle, const void* image) {
    const ContextPtr context = owner(current_context());
    require(handle != nullptr);
    const auto module = read_image(image);
    load_code(*module, context);
    module->context = context;
    *handle = state().modules.add(module);
}

void unload(const ModulePtr& module) {
    auto work = module->context ? work_of(module->context) : std::vector<Point>{};
    for (const auto& [handle, function] : state().functions) {
        if (function->module == module && function->context) {
            std::ranges::copy(work_of(function->context), std::back_inserter(work));
        }
    }
    for (const auto& [id, instance] : module->instances) {
        std::ranges::copy(work_of(instance->context), std::back_inserter(work));
    }
    std::erase_if(state().functions, [&](const auto& row) { return row.second->module == module; });
    drain(work);
    free_instances(*module);
    check_sticky();
}

Entry entry_of(const ptx::Program& program, const ptx::Function& kernel) {
    Entry entry{{}, static_cast<int>(kernel.max_threads), kernel.required_block, 0, &kernel};
    for (const ptx::Operand& parameter : kernel.parameters) {
        entry.parameters.push_back({parameter.variable->offset, parameter.variable->size});
    }
    std::size_t shared = 0;
    for (const auto* each :
         ptx::Program::variables_of(program.functions_of(kernel), ptx::Space::shared)) {
        shared = each->is_extern ? shared : round_up(shared, each->alignment) + each->size;
        require(shared <= 48 << 10, CUDA_ERROR_INVALID_PTX);
    }
    entry.static_shared = static_cast<int>(shared);
    return entry;
}

Entry find_entry(const Module& module, const std::string& name) {
    if (module.program) {
        const ptx::Operand* found = module.program->find(name);
        require(found != nullptr && found->function != nullptr && found->function->is_kernel,
                CUDA_ERROR_NOT_FOUND);
        return entry_of(*module.program, *found->function);
    }
    // With no PTX to tell, it holds the kernels that have stand-ins.
    const auto found = stand_ins().find(name);
    if (found == stand_ins().end()) {
        explain_and_fail(CUDA_ERROR_NOT_FOUND, "kernel " + ptx::demangle(name) +
                                                   " cannot be run, since " + module.why_no_code);
    }
    Entry entry;
    for (const std::size_t size : found->second.parameter_sizes) {
        entry.add_parameter(size, std::clamp<std::size_t>(size & (~size + 1), 1, 8));
    }
    return entry;
}

CUfunction find_function(const ModulePtr& module, const std::string& name,
                         const ContextPtr& context) {
    for (const auto& [handle, function] : state().functions) {
        if (function->module == module && function->name == name && function->context == context) {
            return handle;
        }
    }
    return nullptr;
}

CUfunction get_function(const ModulePtr& module, const char* name) {
    require(name != nullptr);
    if (CUfunction handle = find_function(module, name, module->context)) {
        return handle;
    }
    return state().functions.add(std::make_shared<Function>(
        Function{module->context, module, name, find_entry(*module, name)}));
}

std::set<std::string> kernel_names(const Module& module) {
    std::set<std::string> names;
    if (module.program) {
        for (const ptx::Unit& unit : module.program->units) {
            for (const ptx::Function& function : unit.functions) {
                if (function.is_kernel && function.has_body) {
                    names.emplace(function.name);
                }
            }
        }
    }
    return names;
}

FunctionPtr kernel_at(CUkernel handle) {
    auto kernel = function_at(reinterpret_cast<CUfunction>(handle));
    require(!kernel->context, CUDA_ERROR_INVALID_HANDLE);
    return kernel;
}

/// The cuFunc calls do not take a CUkernel, as launches and occupancy queries do.
FunctionPtr loaded_function_at(CUfunction handle) {
    auto function = function_at(handle);
    require(function->context != nullptr, CUDA_ERROR_INVALID_HANDLE);
    return function;
}

void set_attribute(Function& function, CUfunction_attribute attribute, int value, CUdevice device) {
    const int most_shared =
        attribute_of(device_at(device), CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        require(value >= 0 && value <= most_shared - function.entry.static_shared);
    } else if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
        require(value >= -1 && value <= 100);
    } else if (attribute != CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
        const bool about_clusters = attribute >= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH &&
                                    attribute < CU_FUNC_ATTRIBUTE_MAX;
        throw Failure{about_clusters ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_VALUE};
    }
    auto& overrides = function.context ? function.set_on_function : *function.set_on_kernel;
    overrides[{device, attribute}] = value;
}

void describe_parameter(const Function& function, size_t index, size_t* offset, size_t* size) {
    require(index < function.entry.parameters.size());
    required(offset) = function.entry.parameters[index].offset;
    store_if_wanted(size, function.entry.parameters[index].size);
}

} // namespace

namespace ferrocu::sim {

FunctionPtr function_at(CUfunction handle) {
    return state().functions.get(handle, CUDA_ERROR_INVALID_HANDLE);
}

CUfunction instance_in(const ContextPtr& context, const Function& kernel) {
    if (find_function(kernel.module, kernel.name, context) == nullptr) {
        load_code(*kernel.module, context);
    }
    // Again, because loading drops the lock.
    if (CUfunction handle = find_function(kernel.module, kernel.name, context)) {
        return handle;
    }
    const auto function = std::make_shared<Function>(kernel);
    function->context = context;
    return state().functions.add(function);
}

int attribute_of(const Function& function, CUfunction_attribute attribute, CUdevice device) {
    const int binary = architecture(device);
    const Function::Overrides* const layers[] = {&function.set_on_function,
                                                 function.set_on_kernel.get()};
    for (const auto* overrides : layers) {
        if (const auto set = overrides->find({device, attribute}); set != overrides->end()) {
            return set->second;
        }
    }
    const ptx::Function* code = function.entry.code;
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return function.entry.max_threads;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return function.entry.static_shared;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return 32; // few enough never to limit occupancy
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return code != nullptr ? code->unit->target : binary;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return binary;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return (48 << 10) - function.entry.static_shared;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return -1;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
        return code == nullptr || code->required_cluster.empty()
                   ? 0
                   : static_cast<int>(
                         code->required_cluster[attribute -
                                                CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH]);
    default: require(static_cast<unsigned>(attribute) < CU_FUNC_ATTRIBUTE_MAX); return 0;
    }
}

} // namespace ferrocu::sim

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    return call(__func__, [&] { load_module(module, image); });
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
    return call(__func__, [&] {
        require(path != nullptr);
        std::ifstream file(path, std::ios::binary);
        require(file.is_open(), CUDA_ERROR_FILE_NOT_FOUND);
        const std::string image(std::istreambuf_iterator<char>(file), {});
        require(is_whole_image(image), CUDA_ERROR_INVALID_IMAGE);
        load_module(module, image.c_str());
    });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
    return call(__func__, [&] {
        require(count == 0 || (options != nullptr && values != nullptr));
        load_module(module, image);
    });
}

CUresult cuModuleUnload(CUmodule handle) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        require(!state().libraries.contains(reinterpret_cast<CUlibrary>(handle)),
                CUDA_ERROR_NOT_PERMITTED);
        const auto module = state().modules.get(handle, CUDA_ERROR_INVALID_HANDLE);
        state().modules.erase(handle);
        unload(module);
    });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return call(__func__, [&] {
        required(function) =
            get_function(state().modules.get(module, CUDA_ERROR_INVALID_HANDLE), name);
    });
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* jit_options,
                           void** jit_values, unsigned jit_count, CUlibraryOption* options, void**,
                           unsigned count) {
    return call(__func__, [&] {
        require(library != nullptr && (count == 0 || options != nullptr));
        require(jit_count == 0 || (jit_options != nullptr && jit_values != nullptr));
        *library = state().libraries.add(read_image(image));
    });
}

CUresult cuLibraryUnload(CUlibrary handle) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto library = state().libraries.get(handle, CUDA_ERROR_INVALID_VALUE);
        state().libraries.erase(handle);
        unload(library);
    });
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary library) {
    return call(__func__, [&] {
        require(module != nullptr);
        const auto code = state().libraries.get(library, CUDA_ERROR_INVALID_HANDLE);
        load_code(*code, owner(current_context()));
        *module = reinterpret_cast<CUmodule>(library);
    });
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
    return call(__func__, [&] {
        required(kernel) = reinterpret_cast<CUkernel>(
            get_function(state().libraries.get(library, CUDA_ERROR_INVALID_HANDLE), name));
    });
}

CUresult cuLibraryGetKernelCount(unsigned* count, CUlibrary library) {
    return call(__func__, [&] {
        required(count) = static_cast<unsigned>(
            kernel_names(*state().libraries.get(library, CUDA_ERROR_INVALID_HANDLE)).size());
    });
}

CUresult cuLibraryEnumerateKernels(CUkernel* kernels, unsigned count, CUlibrary library) {
    return call(__func__, [&] {
        const auto module = state().libraries.get(library, CUDA_ERROR_INVALID_HANDLE);
        require(kernels != nullptr);
        for (const std::string& name : kernel_names(*module)) {
            if (count-- == 0) {
                break;
            }
            *kernels++ = reinterpret_cast<CUkernel>(get_function(module, name.c_str()));
        }
    });
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
    return call(__func__, [&] {
        required(function) = instance_in(owner(current_context()), *kernel_at(kernel));
    });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice device) {
    return call(__func__,
                [&] { required(value) = attribute_of(*kernel_at(kernel), attribute, device); });
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                              CUdevice device) {
    return call(__func__, [&] { set_attribute(*kernel_at(kernel), attribute, value, device); });
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
    return call(__func__, [&] { required(name) = kernel_at(kernel)->name.c_str(); });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
    return call(__func__, [&] { describe_parameter(*kernel_at(kernel), index, offset, size); });
}

CUresult cuKernelGetParamCount(CUkernel kernel, size_t* count) {
    return call(__func__, [&] { required(count) = kernel_at(kernel)->entry.parameters.size(); });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
    return call(__func__, [&] {
        const auto function = loaded_function_at(handle);
        required(value) = attribute_of(*function, attribute, function->context->device);
    });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    return call(__func__, [&] {
        const auto function = loaded_function_at(handle);
        set_attribute(*function, attribute, value, function->context->device);
    });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
    return call(__func__,
                [&] { describe_parameter(*loaded_function_at(function), index, offset, size); });
}
