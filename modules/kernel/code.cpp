#include <ferrocu/try.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.trace;
import ferrocu.kernel.detail;
import ferrocu.kernel.image;
import ferrocu.kernel.names;
import ferrocu.kernel.source;

namespace ferrocu {

using namespace detail;

namespace {

/// What the driver's compiler has to say about PTX that it refused. A library compiles at a time of
/// the driver's choosing, so the log comes from a second try with cuModuleLoadDataEx.
std::string log_of(const char* ptx) {
    static const driver::Entry<PFN_cuModuleLoadDataEx_v2010> load("cuModuleLoadDataEx", 2010);
    static const driver::Entry<PFN_cuModuleUnload_v2000> unload("cuModuleUnload", 2000);
    std::array<char, 8192> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    CUmodule loaded = nullptr;
    if (load.raw(&loaded, ptx, 2, options.data(), values.data()) == CUDA_SUCCESS) {
        call_with_retry(unload, loaded);
    }
    return log.data();
}

CudaError explain(CUresult code, const Device& device, const char* ptx) {
    std::string note;
    if (code == CUDA_ERROR_NO_BINARY_FOR_GPU) {
        const auto [major, minor] = device.properties().compute_capability;
        note = concat("GPU ", device.ordinal(), " needs sm_", major, minor);
    } else if (code == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
        note = "the driver supports CUDA " + format_version(driver::version().value_or(0));
    } else if (ptx != nullptr && CudaError(code, "").kind() == ErrorKind::compilation) {
        note = log_of(ptx);
    }
    return {code, "load device code", note};
}

/// Puts the library into the context that is current. Left to itself, the driver would do that, and
/// find what is wrong with the code, at the first launch.
CUresult load_now(CUlibrary library) {
    static const driver::Entry<PFN_cuLibraryGetModule_v12000> get("cuLibraryGetModule", 12000);
    CUmodule loaded = nullptr;
    return retry_raw_when_full([&] { return get.raw(&loaded, library); });
}

bool is_symbol(const std::string& name) noexcept {
    return !name.empty() && name.find('\0') == std::string::npos;
}

KernelDeclarations declarations_in(const Image& image, ImageFormat format) {
    switch (format) {
    case ImageFormat::ptx: return parse_entries(image.text());
    case ImageFormat::cubin: return count_parameters(image.bytes());
    case ImageFormat::tile_ir: return {};
    case ImageFormat::fatbin: break;
    }
    if (const auto ptx = newest_in_fatbin(image.bytes(), ImageFormat::ptx)) {
        return parse_entries(*ptx);
    }
    const auto cubin = newest_in_fatbin(image.bytes(), ImageFormat::cubin);
    return cubin ? count_parameters(std::as_bytes(std::span(*cubin))) : KernelDeclarations();
}

Result<Image> copy_for_driver(std::span<const std::byte> bytes, ImageFormat format) {
    if (const int version = FERROCU_TRY(driver::version());
        format == ImageFormat::tile_ir && version < 13010) {
        return fail(ErrorKind::unsupported, "load device code",
                    concat("Tile IR needs a driver for CUDA 13.1 or later, and this one is for ",
                           format_version(version)));
    }
    auto image = FERROCU_TRY(Image::allocate(bytes.size()));
    std::memcpy(image.data(), bytes.data(), bytes.size());
    if (format == ImageFormat::ptx) {
        FERROCU_TRY(clean_ptx({image.data(), bytes.size()}));
    }
    return image;
}

} // namespace

Module::Module(const Context& context, CUlibrary handle, bool is_ours)
    : context_(context), handle_(handle), is_ours_(is_ours) {
    // Unloading waits for every context that the kernels were launched in.
    Release unloading{.context = record_of(context).root->ref(),
                      .stalls = Stalls::on_process,
                      .outlives_context = true};
    if (is_ours) {
        unloading.run = [handle] { return api().library_unload(handle); };
    }
    code_ = std::make_shared<const TrackedObject>(std::move(unloading));
}

Result<Module> Module::load_image(const Context& context, std::span<const std::byte> bytes,
                                  bool reads_declarations) {
    const LibraryRange range("load module");
    const auto format = FERROCU_TRY(inspect_image(bytes));
    const auto image = FERROCU_TRY(copy_for_driver(bytes, format));
    const auto failure = [&](CUresult code) {
        return fail(
            explain(code, context.device(), format == ImageFormat::ptx ? image.data() : nullptr));
    };

    const auto scope = FERROCU_TRY(record_of(context).enter());
    CUlibrary handle = nullptr;
    if (const CUresult code = retry_raw_when_full([&] {
            return api().library_load_data.raw(&handle, image.data(), nullptr, nullptr, 0, nullptr,
                                               nullptr, 0);
        });
        code != CUDA_SUCCESS) {
        return failure(code);
    }
    Module loaded(context, handle, true);
    if (const CUresult code = load_now(handle); code != CUDA_SUCCESS) {
        return failure(code);
    }
    if (reads_declarations) {
        loaded.declarations_ =
            std::make_shared<const KernelDeclarations>(declarations_in(image, format));
    }
    return loaded;
}

Result<Module> Module::load_bytes(const Context& context, std::span<const std::byte> bytes,
                                  std::string_view operation) {
    return load_image(context, bytes, true).map_error([&](const CudaError& error) {
        return error.during(operation);
    });
}

Result<Module> Module::load_text(const Context& context, const char* ptx) {
    const std::string_view text(ptx != nullptr ? ptx : "");
    if (is_binary_image(text)) {
        return fail(
            ErrorKind::compilation, "load device code",
            "it is not PTX, and a pointer does not tell its length; pass an array or a span");
    }
    return load(context, text);
}

Result<Module> Module::load_file(const Context& context, const std::string& path) {
    const auto image = FERROCU_TRY(Image::read(path));
    return load_bytes(context, image.bytes(), "load " + quote(path));
}

Result<Module> Module::borrow(const Context& context, CUlibrary handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "borrow a module", "it is null");
    }
    return Module(context, handle, false);
}

Result<Module> Module::adopt(const Context& context, CUlibrary handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "adopt a module", "it is null");
    }
    return Module(context, handle, true);
}

Result<CUlibrary> Module::release() {
    if (!code_->disown()) {
        return fail(ErrorKind::invalid_argument, "release a module", "it is borrowed");
    }
    return handle_;
}

Result<std::vector<std::string>> Module::symbols() const {
    const auto scope = FERROCU_TRY(record_of(context_).enter());
    std::vector<std::string> all;
    if (declarations_ &&
        (declarations_->is_complete || !api().library_enumerate_kernels.is_available())) {
        for (const auto& [symbol, declared] : declarations_->by_symbol) {
            all.push_back(symbol);
        }
        return all;
    }
    unsigned count = 0;
    FERROCU_TRY(api().library_get_kernel_count(&count, handle_));
    std::vector<CUkernel> handles(count);
    if (count != 0) {
        FERROCU_TRY(api().library_enumerate_kernels(handles.data(), count, handle_));
    }
    for (CUkernel handle : handles) {
        const char* symbol = nullptr;
        FERROCU_TRY(api().kernel_get_name(&symbol, handle));
        all.emplace_back(symbol);
    }
    return all;
}

Result<std::vector<std::string>> Module::kernel_names() const {
    return KernelNames(FERROCU_TRY(symbols().map_error([](const CudaError& error) {
               return error.during("list a module's kernels");
           })))
        .list();
}

Result<Kernel> Module::kernel(std::string_view name) const {
    const auto attempt = [&]() -> Result<Kernel> {
        const std::string given(name);
        const auto mangled = std::find_if(mangled_.begin(), mangled_.end(),
                                          [&](const auto& names) { return names.first == given; });
        std::string symbol = mangled != mangled_.end() ? mangled->second : given;
        const auto scope = FERROCU_TRY(record_of(context_).enter());
        CUkernel handle = nullptr;
        const auto look_up = [&] {
            return is_symbol(symbol)
                       ? api().library_get_kernel.raw(&handle, handle_, symbol.c_str())
                       : CUDA_ERROR_NOT_FOUND;
        };
        // Debuggers report a failed look-up, so one that is known to fail is not made.
        const auto is_declared = [&] {
            return declarations_ && declarations_->by_symbol.contains(symbol);
        };
        const bool is_unknown =
            declarations_ && !declarations_->by_symbol.empty() && !is_declared();
        CUresult code = is_unknown ? CUDA_ERROR_NOT_FOUND : look_up();
        if (code == CUDA_ERROR_NOT_FOUND) {
            auto all = symbols();
            if (!all && all.error().kind() == ErrorKind::unsupported) {
                all.emplace();
            }
            const auto found = KernelNames(FERROCU_TRY(std::move(all))).find(name);
            symbol = found.value_or(symbol);
            code = found || is_unknown ? look_up() : code;
            if (code == CUDA_ERROR_NOT_FOUND && !found) {
                return fail(ErrorKind::invalid_argument, "", found.error(), code);
            }
        }
        if (code != CUDA_SUCCESS) {
            return fail(explain(code, context_.device(), nullptr));
        }
        return KernelAccess::open(
            {record_of(context_).ref(), code_, handle, given, is_ours_}, symbol.c_str(),
            is_declared() ? declarations_->by_symbol.at(symbol) : KernelDeclaration());
    };
    return attempt().map_error(
        [&](const CudaError& error) { return error.during("find kernel " + quote(name)); });
}

Result<Region> Module::global_bytes(std::string_view name, std::size_t size,
                                    std::size_t alignment) const {
    const auto attempt = [&]() -> Result<Region> {
        const std::string symbol = mangle_variable(name);
        const auto scope = FERROCU_TRY(record_of(context_).enter());
        CUdeviceptr address = 0;
        std::size_t bytes = 0;
        const CUresult code = !is_symbol(symbol) ? CUDA_ERROR_NOT_FOUND : retry_raw_when_full([&] {
            return api().library_get_global.raw(&address, &bytes, handle_, symbol.c_str());
        });
        if (code == CUDA_ERROR_NOT_FOUND) {
            return fail(ErrorKind::invalid_argument, "",
                        "the module has no __device__ or __constant__ variable of that name", code);
        }
        if (code != CUDA_SUCCESS) {
            return fail(explain(code, context_.device(), nullptr));
        }
        if (bytes % size != 0 || address % alignment != 0) {
            return fail(ErrorKind::invalid_argument, "",
                        concat("its ", bytes, " bytes do not make elements of ", size));
        }
        return code_->region(Access::write).part(address, bytes);
    };
    return attempt().map_error(
        [&](const CudaError& error) { return error.during("find variable " + quote(name)); });
}

} // namespace ferrocu
