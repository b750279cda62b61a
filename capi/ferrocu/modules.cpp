// ferrocu.h: loading and compiling modules, and looking into them.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

import ferrocu.driver.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::require;
using capi::with_output;

struct ferrocu_module {
    explicit ferrocu_module(const Module& loaded) : code(loaded) {}
    ferrocu_module(const ferrocu_module&) = delete;
    ferrocu_module& operator=(const ferrocu_module&) = delete;

    ~ferrocu_module() {
        for (const auto& [address, variable] : variables) {
            capi::forget_variable(variable);
        }
    }

    const Module code;
    /// Guards what has been handed out.
    std::mutex mutex;
    std::map<std::string, ferrocu_kernel> kernels;
    std::map<std::uint64_t, detail::Region> variables;
    std::vector<std::string> names;
    std::vector<const char*> name_pointers;
};

namespace {

template <class Load>
ferrocu_status with_output_module(const char* function, CUcontext context, ferrocu_module** module,
                                  const Load& load) {
    return with_output(function, module, "module", [&]() -> Result<ferrocu_module*> {
        const Module loaded = FERROCU_TRY(load(FERROCU_TRY(capi::context_for(context))));
        return new ferrocu_module(loaded);
    });
}

Result<std::vector<std::string>> texts_of(const char* const* texts, std::size_t count,
                                          const char* name) {
    FERROCU_TRY(count != 0 ? require(texts, name) : Result<>());
    std::vector<std::string> all;
    for (const char* text : std::span(texts, count)) {
        FERROCU_TRY(require(text, detail::concat("one of ", name).c_str()));
        all.emplace_back(text);
    }
    return all;
}

Result<std::vector<CompileOptions::Source>> files_of(const ferrocu_source* files, std::size_t count,
                                                     const char* name) {
    FERROCU_TRY(count != 0 ? require(files, name) : Result<>());
    std::vector<CompileOptions::Source> all;
    for (const ferrocu_source& file : std::span(files, count)) {
        FERROCU_TRY(require(file.name, detail::concat("a name in ", name).c_str()));
        FERROCU_TRY(require(file.text, detail::concat("a text in ", name).c_str()));
        all.push_back({file.name, file.text});
    }
    return all;
}

Result<CompileOptions> options_of(const ferrocu_compile_options& given) {
    CompileOptions options;
    options.name = given.name != nullptr ? given.name : options.name;
    options.flags = FERROCU_TRY(texts_of(given.flags, given.flag_count, "flags"));
    options.headers = FERROCU_TRY(files_of(given.headers, given.header_count, "headers"));
    options.kernels = FERROCU_TRY(texts_of(given.kernels, given.kernel_count, "kernels"));
    options.sources = FERROCU_TRY(files_of(given.sources, given.source_count, "sources"));
    return options;
}

} // namespace

ferrocu_status ferrocu_module_load(CUcontext context, const void* image, size_t bytes,
                                   ferrocu_module** module) {
    return with_output_module(
        __func__, context, module, [&](const Context& home) -> Result<Module> {
            FERROCU_TRY(require(image, "image"));
            return Module::load(home, std::span(static_cast<const std::byte*>(image), bytes));
        });
}

ferrocu_status ferrocu_module_load_file(CUcontext context, const char* path,
                                        ferrocu_module** module) {
    return with_output_module(__func__, context, module,
                              [&](const Context& home) -> Result<Module> {
                                  FERROCU_TRY(require(path, "path"));
                                  return Module::load_file(home, path);
                              });
}

ferrocu_status ferrocu_module_compile(CUcontext context, const char* source,
                                      const ferrocu_compile_options* options,
                                      ferrocu_module** module) {
    return with_output_module(
        __func__, context, module, [&](const Context& home) -> Result<Module> {
            FERROCU_TRY(require(source, "source"));
            return Module::compile(home, source,
                                   options != nullptr ? FERROCU_TRY(options_of(*options))
                                                      : CompileOptions());
        });
}

void ferrocu_module_destroy(ferrocu_module* module) {
    if (!detail::is_forked_child()) {
        delete module;
    }
}

ferrocu_status ferrocu_module_get_log(const ferrocu_module* module, const char** log) {
    return with_output(__func__, log, "log", [&]() -> Result<const char*> {
        FERROCU_TRY(require(module, "module"));
        return module->code.log().c_str();
    });
}

ferrocu_status ferrocu_module_list_kernels(ferrocu_module* module, const char* const** names,
                                           size_t* count) {
    return with_output(__func__, names, "names", [&]() -> Result<const char* const*> {
        FERROCU_TRY(require(module, "module"));
        FERROCU_TRY(require(count, "count"));
        auto all = FERROCU_TRY(module->code.kernel_names());
        const std::scoped_lock lock(module->mutex);
        if (module->names.empty()) {
            module->name_pointers.reserve(all.size());
            module->names = std::move(all);
            for (const std::string& name : module->names) {
                module->name_pointers.push_back(name.c_str());
            }
        }
        *count = module->names.size();
        return module->name_pointers.data();
    });
}

ferrocu_status ferrocu_module_get_kernel(ferrocu_module* module, const char* name,
                                         const ferrocu_kernel** kernel) {
    return with_output(__func__, kernel, "kernel", [&]() -> Result<const ferrocu_kernel*> {
        FERROCU_TRY(require(module, "module"));
        FERROCU_TRY(require(name, "name"));
        FERROCU_TRY(detail::check_thread());
        const std::scoped_lock lock(module->mutex);
        auto found = module->kernels.find(name);
        if (found == module->kernels.end()) {
            const Kernel loaded = FERROCU_TRY(module->code.kernel(name));
            found = module->kernels.emplace(name, ferrocu_kernel{loaded}).first;
        }
        return &found->second;
    });
}

ferrocu_status ferrocu_module_get_global(ferrocu_module* module, const char* name, void** pointer,
                                         size_t* bytes) {
    return with_output(__func__, pointer, "pointer", [&]() -> Result<void*> {
        FERROCU_TRY(require(module, "module"));
        FERROCU_TRY(require(name, "name"));
        const auto span = FERROCU_TRY(module->code.global<std::byte>(name));
        const detail::Region variable = detail::region_of(span);
        const std::scoped_lock lock(module->mutex);
        module->variables.emplace(variable.address, variable);
        capi::keep_variable(variable);
        if (bytes != nullptr) {
            *bytes = variable.bytes;
        }
        return reinterpret_cast<void*>(variable.address);
    });
}
