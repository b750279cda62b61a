// Loaded code, and the host stand-ins that run in its place.
#pragma once

#include "state.hpp"

#include <ferrocu_sim.h>

namespace ferrocu::sim {

struct Parameter {
    std::size_t offset, size;
};

/// What a kernel's image says about it.
struct Entry {
    std::vector<Parameter> parameters;
    int max_threads = 1024;
    std::vector<std::size_t> required_block; // three sides, or none if any block will do
    int static_shared = 0;

    void add_parameter(std::size_t size, std::size_t alignment) {
        parameters.push_back({round_up(parameter_bytes(), alignment), size});
    }

    std::size_t parameter_bytes() const {
        return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
    }
};

struct Ptx {
    int version = 0; // 87 for 8.7
    int target = 0;  // 90 for sm_90
    std::map<std::string, Entry> entries;
};

/// Reads the declarations only. Fails with CUDA_ERROR_INVALID_PTX.
Ptx parse_ptx(std::string_view text);

/// A CUmodule, or with no context a CUlibrary.
struct Module {
    ContextPtr context;
    std::optional<Ptx> ptx; // none for a cubin or fatbin
};

/// A CUfunction, or with no context a CUkernel.
struct Function {
    ContextPtr context;
    std::shared_ptr<Module> module;
    std::string name;
    Entry entry;
    /// Attributes that were set, by device. A function's own come before its kernel's.
    using Overrides = std::map<std::pair<CUdevice, CUfunction_attribute>, int>;
    std::shared_ptr<Overrides> set_on_kernel = std::make_shared<Overrides>();
    Overrides set_on_function{};
};

std::shared_ptr<Function> function_at(CUfunction handle);
int attribute_of(const Function& function, CUfunction_attribute attribute, CUdevice device);

/// The function that a library's kernel is in the context. The first request loads it.
CUfunction instance_in(const ContextPtr& context, const Function& kernel);

struct StandIn {
    ferrocu_sim_kernel body = nullptr;
    std::vector<std::size_t> parameter_sizes;
};

using StandIns = std::map<std::string, StandIn>;

/// Starts out as `built_in_stand_ins()`.
StandIns& stand_ins();
StandIns built_in_stand_ins();

/// As ferrocu_sim_api::host_pointer.
void* host_pointer(CUdeviceptr address, std::size_t bytes) noexcept;

/// Runs the stand-in as a kernel of the context.
void run_stand_in(const std::string& name, ferrocu_sim_kernel body,
                  const ferrocu_sim_launch& launch, void** arguments, const Context& context);

} // namespace ferrocu::sim
