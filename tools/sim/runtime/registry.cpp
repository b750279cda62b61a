#include "registry.hpp"

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

using namespace ferrocu::runtime;

namespace {

struct Managed {
    /// The host reaches the variable through this.
    void** pointer;
    const char* name;
    std::size_t size = 0;
};

struct Image {
    /// First, since the handle that nvcc's code holds points to it.
    void* wrapper;
    CUlibrary library = nullptr;
    std::vector<Managed> managed{};
    /// How many of those have their addresses.
    std::size_t bound = 0;
};

struct Named {
    Image* image;
    const char* name;
};

struct Registry {
    std::mutex mutex;
    std::map<Image*, std::unique_ptr<Image>> images;
    std::map<const void*, Named> kernels;
    std::map<const void*, Named> variables;
};

/// Never destroyed, since images are unregistered while the program exits.
Registry& registry() {
    static auto* const all = new Registry;
    return *all;
}

Image* image_at(void** handle) {
    return reinterpret_cast<Image*>(handle);
}

/// It needs no context.
CUlibrary library_of(Image& image) {
    if (image.library == nullptr) {
        check(cuLibraryLoadData(&image.library, image.wrapper, nullptr, nullptr, 0, nullptr,
                                nullptr, 0));
    }
    return image.library;
}

CUlibrary loaded(Image& image) {
    library_of(image);
    for (; image.bound < image.managed.size(); ++image.bound) {
        auto& [pointer, name, size] = image.managed[image.bound];
        check(cuLibraryGetManaged(as_address(pointer), &size, image.library, name));
    }
    return image.library;
}

void unload(Image& image) noexcept {
    if (image.library != nullptr) {
        cuLibraryUnload(image.library);
        image.library = nullptr;
    }
}

struct Configuration {
    dim3 grid;
    dim3 block;
    std::size_t shared_bytes;
    cudaStream_t stream;
};

/// A stack, since a launch's arguments may launch kernels themselves.
thread_local std::vector<Configuration> configurations;

} // namespace

namespace ferrocu::runtime {

CUkernel kernel_of(const void* function) {
    const std::scoped_lock lock(registry().mutex);
    const auto found = registry().kernels.find(function);
    CUkernel handle = nullptr;
    if (found != registry().kernels.end()) {
        check(cuLibraryGetKernel(&handle, library_of(*found->second.image), found->second.name));
    }
    return handle;
}

CUfunction function_of(const void* kernel) {
    const std::scoped_lock lock(registry().mutex);
    const auto found = registry().kernels.find(kernel);
    auto* handle = static_cast<CUkernel>(const_cast<void*>(kernel));
    if (found != registry().kernels.end()) {
        check(cuLibraryGetKernel(&handle, loaded(*found->second.image), found->second.name));
    }
    CUfunction function = nullptr;
    const CUresult code = cuKernelGetFunction(&function, handle);
    require(code != CUDA_ERROR_INVALID_HANDLE, cudaErrorInvalidDeviceFunction);
    check(code);
    return function;
}

Symbol symbol_of(const void* variable) {
    const std::scoped_lock lock(registry().mutex);
    const auto found = registry().variables.find(variable);
    if (found == registry().variables.end()) {
        for (const auto& [handle, image] : registry().images) {
            for (const Managed& each : std::span(image->managed).first(image->bound)) {
                if (*each.pointer == variable) {
                    return {address_of(variable), each.size};
                }
            }
        }
        throw Failure{cudaErrorInvalidSymbol};
    }
    Symbol symbol{};
    check(cuLibraryGetGlobal(&symbol.address, &symbol.size, loaded(*found->second.image),
                             found->second.name));
    return symbol;
}

void unload_images() noexcept {
    const std::scoped_lock lock(registry().mutex);
    for (const auto& [handle, image] : registry().images) {
        unload(*image);
    }
}

} // namespace ferrocu::runtime

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
    const std::scoped_lock lock(registry().mutex);
    auto image = std::make_unique<Image>(Image{wrapper});
    Image* const handle = image.get();
    registry().images.emplace(handle, std::move(image));
    return &handle->wrapper;
}

void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}

void __cudaUnregisterFatBinary(void** handle) {
    const std::scoped_lock lock(registry().mutex);
    Image* const image = image_at(handle);
    const auto is_in_image = [&](const auto& each) { return each.second.image == image; };
    std::erase_if(registry().kernels, is_in_image);
    std::erase_if(registry().variables, is_in_image);
    unload(*image);
    registry().images.erase(image);
}

void __cudaRegisterFunction(void** handle, const char* host, char* /*device*/, const char* name,
                            int /*threads*/, uint3*, uint3*, dim3*, dim3*, int*) {
    const std::scoped_lock lock(registry().mutex);
    registry().kernels.emplace(host, Named{image_at(handle), name});
}

void __cudaRegisterVar(void** handle, char* host, char* /*device*/, const char* name,
                       int /*is_extern*/, std::size_t /*size*/, int /*is_constant*/,
                       int /*is_global*/) {
    const std::scoped_lock lock(registry().mutex);
    registry().variables.emplace(host, Named{image_at(handle), name});
}

void __cudaRegisterManagedVar(void** handle, void** pointer, char* /*device*/, const char* name,
                              int /*is_extern*/, std::size_t /*size*/, int /*is_constant*/,
                              int /*is_global*/) {
    const std::scoped_lock lock(registry().mutex);
    image_at(handle)->managed.push_back({pointer, name});
}

/// Called before the host first uses a managed variable.
char __cudaInitModule(void** handle) {
    return static_cast<char>(cudaSuccess == call([&] {
                                 const std::scoped_lock lock(registry().mutex);
                                 loaded(*image_at(handle));
                             }));
}

/// The host function serves as the handle, since it outlives a reset.
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* host) {
    *kernel = static_cast<cudaKernel_t>(const_cast<void*>(host));
    return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
    configurations.push_back({grid, block, shared_bytes, stream});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       cudaStream_t* stream) {
    if (configurations.empty()) {
        return record(cudaErrorMissingConfiguration);
    }
    const Configuration last = configurations.back();
    configurations.pop_back();
    *grid = last.grid;
    *block = last.block;
    *shared_bytes = last.shared_bytes;
    *stream = last.stream;
    return cudaSuccess;
}
}
