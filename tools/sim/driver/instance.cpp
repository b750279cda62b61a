#include "instance.hpp"
#include "call.hpp"

#include "core/context.hpp"
#include "core/region.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include <ferrocu/support.hpp>

using namespace ferrocu::sim;

namespace {

RegionPtr allocate_variable(const ptx::Variable& variable, const ContextPtr& context) {
    const std::size_t size = std::max<std::size_t>(variable.size, 1);
    auto charge = std::make_unique<Charge>(context->device, size);
    const RegionPtr region =
        add_internal_region(context, size, "the variable " + ptx::demangle(variable.name));
    region->charge = std::move(charge);
    // The middle of a large region is zeros already, and touching it would use the host's memory.
    const std::size_t edge = std::min(size, large_page);
    std::memset(region->data, 0, edge);
    std::memset(region->data + size - edge, 0, edge);
    return region;
}

RegionPtr allocate_managed_variable(const ptx::Variable& variable, const ContextPtr& context) {
    const RegionPtr region = allocate_host_region(Kind::managed, context, variable.size);
    region->name = "the variable " + ptx::demangle(variable.name);
    return region;
}

void initialise(const ptx::Variable& variable, std::byte* data, const ptx::Program& program,
                const ptx::Addresses& addresses) {
    std::ranges::copy(variable.initial, data);
    for (const auto& [offset, size, shift, target] : variable.pointers) {
        const auto known = addresses.find(target.variable);
        const std::uint64_t start = target.function != nullptr
                                        ? program.address_of(*target.function)
                                    : known != addresses.end() ? known->second
                                                               : 0;
        const std::uint64_t bits = (start + target.value) >> shift;
        std::memcpy(data + offset, &bits, size);
    }
}

ptx::Decode& interpreter() {
    static ptx::Decode* decode = nullptr;
    Dl_info own{};
    if (decode == nullptr && dladdr(reinterpret_cast<void*>(&interpreter), &own) != 0) {
        // By its real path, since the loader may have found the driver through a link.
        std::string path = ferrocu::detail::real_path(own.dli_fname).value_or("");
        path = path.substr(0, path.rfind('/') + 1) + "libferrocu-ptx.so";
        void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
        decode = library != nullptr
                     ? reinterpret_cast<ptx::Decode*>(dlsym(library, "ferrocu_ptx_decode"))
                     : nullptr;
    }
    if (decode == nullptr) {
        explain_and_fail(CUDA_ERROR_NOT_SUPPORTED,
                         "the interpreter, libferrocu-ptx.so, is not beside the simulator; "
                         "build all of ferrocu, or install it again");
    }
    return *decode;
}

void find_variable(Module& module, const ContextPtr& context, const char* name,
                   bool must_be_managed, CUdeviceptr* address, std::size_t* size) {
    require(name != nullptr && (address != nullptr || size != nullptr));
    if (!module.program) {
        explain_and_fail(CUDA_ERROR_NOT_FOUND, "the variable " + ptx::demangle(name) +
                                                   " is not found, since " + module.why_no_code);
    }
    const ptx::Operand* named = module.program->find(name);
    const ptx::Variable* variable = named != nullptr ? named->variable : nullptr;
    const ptx::Addresses& addresses = instance_of(module, context).addresses;
    require(addresses.contains(variable) && (variable->is_managed || !must_be_managed),
            CUDA_ERROR_NOT_FOUND);
    store_if_wanted(address, addresses.at(variable));
    store_if_wanted(size, variable->size);
}

} // namespace

namespace ferrocu::sim {

RegionPtr add_internal_region(const ContextPtr& context, std::size_t size, std::string name) {
    const RegionPtr region = add_device_region(Kind::device, context->device, size);
    region->context = context;
    region->name = std::move(name);
    return region;
}

Instance& instance_of(Module& module, const ContextPtr& context) {
    if (const auto known = module.instances.find(context->id); known != module.instances.end()) {
        return *known->second;
    }
    const auto instance = std::make_shared<Instance>();
    instance->context = context;
    std::vector<std::pair<const ptx::Variable*, std::byte*>> fresh;
    for (const ptx::Unit& unit : module.program->units) {
        for (const ptx::Variable& variable : unit.variables) {
            if (variable.is_extern || variable.space == ptx::Space::shared) {
                continue;
            }
            // Every context has the same managed variable.
            RegionPtr region = variable.is_managed ? module.managed[&variable].lock() : nullptr;
            if (!region || region_at(region->base) != region.get()) {
                region = variable.is_managed ? allocate_managed_variable(variable, context)
                                             : allocate_variable(variable, context);
                fresh.emplace_back(&variable, region->data);
                if (variable.is_managed) {
                    module.managed[&variable] = region;
                    region->outlives_context = !module.context;
                }
            }
            instance->addresses[&variable] = region->base;
            instance->regions.push_back(region);
        }
    }
    for (const auto& [variable, data] : fresh) {
        initialise(*variable, data, *module.program, instance->addresses);
    }
    return *module.instances.emplace(context->id, instance).first->second;
}

void free_instances(Module& module) {
    for (const auto& [context, instance] : std::exchange(module.instances, {})) {
        for (const RegionPtr& region : instance->regions) {
            state().regions.erase(region->base);
        }
    }
    for (const auto& [variable, managed] : module.managed) {
        if (const RegionPtr region = managed.lock()) {
            state().regions.erase(region->base);
        }
    }
}

std::shared_ptr<ptx::Kernel> decoded_kernel(const Function& function) {
    Module& module = *function.module;
    Instance& instance = instance_of(module, function.context);
    std::shared_ptr<ptx::Kernel>& kernel = instance.kernels[function.entry.code];
    if (!kernel) {
        std::unique_ptr<ptx::Kernel> decoded;
        interpreter()(*module.program, *function.entry.code, instance.addresses, decoded);
        kernel = std::move(decoded);
    }
    if (!kernel->refusal.empty()) {
        explain_and_fail(CUDA_ERROR_NOT_SUPPORTED, kernel->refusal);
    }
    return kernel;
}

} // namespace ferrocu::sim

CUresult cuModuleGetGlobal_v2(CUdeviceptr* address, size_t* size, CUmodule handle,
                              const char* name) {
    return call(__func__, [&] {
        const auto module = state().modules.get(handle, CUDA_ERROR_INVALID_HANDLE);
        find_variable(*module, module->context, name, false, address, size);
    });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* size, CUlibrary library,
                            const char* name) {
    return call(__func__, [&] {
        find_variable(*state().libraries.get(library, CUDA_ERROR_INVALID_HANDLE),
                      owner(current_context()), name, false, address, size);
    });
}

CUresult cuLibraryGetManaged(CUdeviceptr* address, size_t* size, CUlibrary library,
                             const char* name) {
    return call(__func__, [&] {
        find_variable(*state().libraries.get(library, CUDA_ERROR_INVALID_HANDLE),
                      owner(current_context()), name, true, address, size);
    });
}
