// Loaded modules and libraries, and the kernels in them.
#pragma once

#include "state.hpp"

#include "ptx/interpreter.hpp"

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
    const ptx::Function* code = nullptr; // null if the image has no PTX

    void add_parameter(std::size_t size, std::size_t alignment) {
        parameters.push_back({round_up(parameter_bytes(), alignment), size});
    }

    std::size_t parameter_bytes() const {
        return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
    }
};

struct Instance;

/// A CUmodule, or with no context a CUlibrary.
struct Module {
    ContextPtr context;
    std::shared_ptr<const ptx::Program> program;
    std::string why_no_code;                                      // if there is no program
    bool is_text = false;                                         // and so not a cubin or a fatbin
    std::map<std::uint64_t, std::shared_ptr<Instance>> instances; // by context id
    std::map<const ptx::Variable*, std::weak_ptr<Region>> managed;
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
