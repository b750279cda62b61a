// Loaded modules and libraries, and the kernels in them.
#pragma once

#include "state.hpp"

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
    int version = 0;     // 87 for 8.7
    int target = 0;      // 90 for sm_90
    int last_target = 0; // the newest architecture that it compiles for
    std::map<std::string, Entry> entries;
};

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

} // namespace ferrocu::sim
