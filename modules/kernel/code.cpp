#include <ferrocu/try.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.trace;
import ferrocu.kernel.detail;
import ferrocu.kernel.image;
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

Result<Module> Module::load_bytes(const Context& context, std::span<const std::byte> bytes,
                                  std::string_view operation) {
    const auto attempt = [&]() -> Result<Module> {
        const LibraryRange range("load module");
        const auto format = FERROCU_TRY(inspect_image(bytes));
        const auto image = FERROCU_TRY(copy_for_driver(bytes, format));

        const auto scope = FERROCU_TRY(record_of(context).enter());
        CUlibrary handle = nullptr;
        CUresult code = retry_raw_when_full([&] {
            return api().library_load_data.raw(&handle, image.data(), nullptr, nullptr, 0, nullptr,
                                               nullptr, 0);
        });
        Module loaded(context, handle);
        if (code == CUDA_SUCCESS) {
            // Unloading waits for every context that the kernels were launched in.
            loaded.code_ = std::make_shared<const TrackedObject>(
                Release{.context = record_of(context).root->ref(),
                        .stalls = Stalls::on_process,
                        .outlives_context = true,
                        .run = [handle] { return api().library_unload(handle); }});
            code = load_now(handle);
        }
        if (code != CUDA_SUCCESS) {
            return fail(explain(code, context.device(),
                                format == ImageFormat::ptx ? image.data() : nullptr));
        }
        loaded.declarations_ =
            std::make_shared<const KernelDeclarations>(declarations_in(image, format));
        return loaded;
    };
    return attempt().map_error([&](const CudaError& error) { return error.during(operation); });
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
    return Module(context, handle);
}

Result<Kernel> Module::kernel(std::string_view name) const {
    const auto attempt = [&]() -> Result<Kernel> {
        const std::string given(name);
        const auto mangled = std::find_if(mangled_.begin(), mangled_.end(),
                                          [&](const auto& names) { return names.first == given; });
        const std::string& symbol = mangled != mangled_.end() ? mangled->second : given;
        const auto scope = FERROCU_TRY(record_of(context_).enter());
        CUkernel handle = nullptr;
        const CUresult code = symbol.empty() || symbol.find('\0') != std::string::npos
                                  ? CUDA_ERROR_NOT_FOUND
                                  : api().library_get_kernel.raw(&handle, handle_, symbol.c_str());
        if (code == CUDA_ERROR_NOT_FOUND) {
            return fail(ErrorKind::invalid_argument, "",
                        "the module has none of that name; a name is mangled unless the kernel is "
                        "extern \"C\"",
                        code);
        }
        if (code != CUDA_SUCCESS) {
            return fail(explain(code, context_.device(), nullptr));
        }
        const bool is_declared = declarations_ && declarations_->by_symbol.contains(symbol);
        return KernelAccess::open({context_, code_, handle, given}, symbol.c_str(),
                                  is_declared ? declarations_->by_symbol.at(symbol)
                                              : KernelDeclaration());
    };
    return attempt().map_error(
        [&](const CudaError& error) { return error.during("find kernel " + quote(name)); });
}

} // namespace ferrocu
