#include <sys/mman.h>

#include <typeinfo>
#include <utility>

#include "kernels_lz4.fatbin.h"
#include "kernels_plain.fatbin.h"
#include "typed.ptx.h"

#include "launching.hpp"

using namespace test;

// These have the names of typed.cu's types and CUDA's, and so are mangled alike.
// NOLINTBEGIN(readability-identifier-naming)
struct __half {
    std::uint16_t bits;
};
struct __nv_bfloat16 {
    std::uint16_t bits;
};
struct __half2;
struct float4;
struct uint4;
// NOLINTEND(readability-identifier-naming)

struct Pair {
    float first, second;
};
enum class Mode { plain, fancy };

namespace {

using cu::detail::ArgumentKind;

constexpr auto described =
    cu::detail::argument_types<float, const cu::DeviceBuffer<int>&, int*, cu::DeviceSpan<const int>,
                               const cu::DeviceSpan<int>&, __half, cu::DeviceBuffer<double>&>();
static_assert(described[0].is_floating_point() && described[5].is_floating_point() &&
              !described[2].is_floating_point() && !described[6].is_floating_point());
static_assert(described[1].kind == ArgumentKind::owner &&
              described[2].kind == ArgumentKind::pointer &&
              described[3].kind == ArgumentKind::const_span &&
              described[4].kind == ArgumentKind::span);
static_assert(described[1].region == 0 && described[3].region == 1 && described[6].region == 3);

constexpr const char* axpy_symbol = "_ZN4blas4axpyIfLi4EJEEEvPKT_PS1_mN6TraitsIS1_E4TypeEDpT1_";

void stand_in_as_nothing(const std::string& symbol, const std::vector<std::size_t>& sizes) {
    if (ferrocu_sim() != nullptr) {
        ferrocu_sim()->define_kernel(
            symbol.c_str(), [](const ferrocu_sim_launch*, void**) {}, sizes.data(), sizes.size());
    }
}

cu::Kernel typed_kernel(const std::string& symbol, const std::vector<std::size_t>& sizes) {
    stand_in_as_nothing(symbol, sizes);
    return must(must(cu::Module::load(context(), typed_ptx)).kernel(symbol));
}

template <class T>
cu::DeviceBuffer<T> buffer_of() {
    return must(cu::DeviceBuffer<T>::allocate(new_stream(), 16));
}

/// typed.cu's kernel whose first parameter is a `T`.
template <class T>
class Taking {
public:
    template <class A>
    [[nodiscard]] cu::Result<> launch(A&& argument) const {
        FERROCU_TRY(kernel_.launch(stream_, {}, argument, nullptr));
        return stream_.synchronize();
    }

    template <class... A>
    [[nodiscard]] bool accepts(A&&... arguments) const {
        (must(launch(arguments)), ...);
        return true;
    }

    template <class A>
    [[nodiscard]] bool refuses(A&& argument, const std::string& words) const {
        return fails(launch(argument), Kind::invalid_argument, "argument 1 is " + words);
    }

private:
    static std::string symbol() {
        const std::string type = typeid(T).name();
        // A type that has been spelled once is then referred to by number.
        return "_Z4takeI" + type + "EvT_" + (type == "Pv" ? "S0_" : "Pv");
    }

    cu::Stream stream_ = new_stream();
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the parameter may be a pointer
    cu::Kernel kernel_ = typed_kernel(symbol(), {sizeof(T), 8});
};

/// Whether `scale` is refused an integer for its factor, and still scales.
bool checks_factor(const cu::Kernel& scale) {
    auto data = buffer_of<float>();
    return fails(scale.launch(new_stream(), {}, data, data.size(), 2), Kind::invalid_argument,
                 "argument 3 is int, and the kernel takes float") &&
           scales(scale);
}

/// The same for the mistakes that only its C++ type shows.
bool checks_pointer(const cu::Kernel& scale) {
    const auto stream = new_stream();
    auto data = buffer_of<float>();
    return fails(scale.launch(stream, {}, data.size(), data, 2.0F), Kind::invalid_argument,
                 "argument 1 is unsigned long, and the kernel takes float*") &&
           fails(launch_scale(scale, stream, buffer_of<double>(), 2.0F), Kind::invalid_argument,
                 "argument 1 is a buffer of double, and the kernel takes float*");
}

bool reads_pageable_memory() {
    return must(gpu().attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)) != 0;
}

const std::string scale_declaration = R"(scale(float* __restrict__ data, size_t count, float by) {
    const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) data[i] *= by;
})";

cu::Kernel compiled_scale(const std::string& source, const cu::CompileOptions& options = {}) {
    stand_in_as_scale("scale");
    return must(must(cu::Module::compile(context(), source, options)).kernel("scale"));
}

} // namespace

TEST_CASE("a number of the wrong type is refused, with both types") {
    NEEDS_DRIVER(CUDA_VERSION);
    CHECK(Taking<float>().refuses(2, "int, and the kernel takes float"));
    CHECK(Taking<float>().refuses(Mode::fancy, "Mode, and the kernel takes float"));
    CHECK(Taking<int>().refuses(2.0F, "float, and the kernel takes int"));
    CHECK(Taking<double>().refuses(2L, "long, and the kernel takes double"));
    CHECK(Taking<std::size_t>().refuses(2.0, "double, and the kernel takes unsigned long"));
    CHECK(Taking<Mode>().refuses(1.0F, "float, and the kernel takes Mode"));
    CHECK(Taking<__half>().refuses(__nv_bfloat16{1}, "__nv_bfloat16, and the kernel takes __half"));
    CHECK(fails(Taking<float>().launch(2.0), Kind::invalid_argument,
                "argument 1 has 8 B, and the kernel takes 4 B: it is double, not float"));
}

TEST_CASE("a value whose bytes mean the same is accepted") {
    NEEDS_DRIVER(CUDA_VERSION);
    CHECK(Taking<unsigned>().accepts(2, 2U, Mode::fancy));
    CHECK(Taking<std::size_t>().accepts(2L, 2ULL, nullptr));
    CHECK(Taking<float>().accepts(2.0F, 0, std::array{2.0F}));
    CHECK(Taking<Mode>().accepts(Mode::fancy, 1));
    CHECK(Taking<__half>().accepts(__half{0x3c00}, std::uint16_t{0x3c00}));
    CHECK(Taking<Pair>().accepts(Pair{1, 2}, std::array{1.0F, 2.0F}, std::uint64_t{1}));
}

TEST_CASE("a number for a pointer, and memory for a number, are refused") {
    NEEDS_DRIVER(CUDA_VERSION);
    auto data = buffer_of<float>();
    CHECK(Taking<float*>().refuses(data.size(), "unsigned long, and the kernel takes float*"));
    CHECK(Taking<void*>().refuses(5000L, "long, and the kernel takes void*"));
    CHECK(Taking<float*>().refuses(1.0, "double, and the kernel takes float*"));
    const Taking<std::size_t> count;
    CHECK(count.refuses(data, "a buffer of float, and the kernel takes unsigned long"));
    CHECK(count.refuses(data.as_ptr(), "float*, and the kernel takes unsigned long"));
    CHECK(Taking<double>().refuses(data.span(), "a span of float, and the kernel takes double"));
}

TEST_CASE("an address is accepted in any type that is used for one") {
    NEEDS_DRIVER(CUDA_VERSION);
    auto data = buffer_of<double>();
    struct Wrapped {
        double* pointer;
    };
    CHECK(Taking<float*>().accepts(data.native(), std::uintptr_t{data.native()}, nullptr, 0L,
                                   static_cast<void*>(data.as_ptr()), Wrapped{data.as_ptr()}));
    CHECK(Taking<CUdeviceptr>().accepts(data, data.as_ptr(), data.native()));
    const auto stream = new_stream();
    CHECK(typed_kernel("_Z10by_addressm", {8}).launch(stream, {}, data).has_value());
    must(stream.synchronize());
}

TEST_CASE("memory of the wrong elements is refused") {
    NEEDS_DRIVER(CUDA_VERSION);
    auto doubles = buffer_of<double>();
    const Taking<const float*> floats;
    CHECK(floats.refuses(doubles, "a buffer of double, and the kernel takes float const*"));
    CHECK(floats.refuses(std::as_const(doubles).span(), "a span of const double"));
    CHECK(floats.refuses(doubles.as_ptr(), "double*"));
    CHECK(floats.refuses(buffer_of<int>(), "a buffer of int"));
    CHECK(floats.refuses(buffer_of<__half>(), "a buffer of __half"));
    CHECK(Taking<unsigned*>().refuses(buffer_of<std::int64_t>(), "a buffer of long"));
    CHECK(Taking<float4*>().refuses(doubles, "a buffer of double, and the kernel takes float4*"));
    CHECK(Taking<float(*)[4]>().refuses(doubles, "a buffer of double"));
    CHECK(Taking<float**>().refuses(buffer_of<float>(), "a buffer of float"));
    CHECK(Taking<__half*>().refuses(buffer_of<float>(), "a buffer of float"));
    CHECK(Taking<__half2*>().refuses(buffer_of<__nv_bfloat16>(), "a buffer of __nv_bfloat16"));
}

TEST_CASE("memory is accepted if its elements are the kernel's, bytes, or parts of its own") {
    NEEDS_DRIVER(CUDA_VERSION);
    auto floats = buffer_of<float>();
    auto halves = buffer_of<__half>();
    CHECK(Taking<float*>().accepts(floats, std::as_const(floats), std::as_const(floats).span(),
                                   buffer_of<std::byte>(), buffer_of<std::uint8_t>(),
                                   buffer_of<Pair>(), cu::DeviceBuffer<double>()));
    CHECK(Taking<unsigned*>().accepts(buffer_of<int>(), must(floats.span().cast<unsigned>())));
    CHECK(Taking<float4*>().accepts(floats, halves));
    CHECK(Taking<float(*)[4]>().accepts(floats));
    CHECK(Taking<uint4*>().accepts(floats));
    CHECK(Taking<void*>().accepts(floats));
    CHECK(Taking<char*>().accepts(floats));
    CHECK(Taking<Pair*>().accepts(floats));
    CHECK(Taking<float**>().accepts(buffer_of<float*>(), buffer_of<CUdeviceptr>()));
    CHECK(Taking<__half*>().accepts(halves, buffer_of<std::uint16_t>()));
    CHECK(Taking<__half2*>().accepts(halves, buffer_of<std::uint32_t>()));
}

TEST_CASE("a template in a namespace is checked, also when it is borrowed") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    auto data = buffer_of<float>();
    const auto axpy = typed_kernel(axpy_symbol, {8, 8, 8, 4});
    // The PTX tells what the name leaves as a typedef.
    CHECK(fails(axpy.launch(stream, {}, data, data, data.size(), 2), Kind::invalid_argument,
                "argument 4 is int, and the kernel takes Traits<float>::Type"));
    if (must(cu::driver::version()) < 12030) {
        SKIP("needs CUDA 12.3");
    }
    for (const auto& each : {axpy, must(cu::Kernel::borrow(context(), axpy.native()))}) {
        CHECK(fails(each.launch(stream, {}, data, data.size(), data, 2.0F), Kind::invalid_argument,
                    "argument 2 is unsigned long, and the kernel takes float*"));
        must(each.launch(stream, {}, data, data, data.size(), 2.0F));
    }
    must(stream.synchronize());
}

TEST_CASE("PTX tells integers from reals, by itself or in a fatbin") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto scale_in = [](Image image) {
        return must(must(cu::Module::load(context(), image)).kernel("scale"));
    };
    const auto scale = scale_in(ptx_image());
    CHECK(checks_factor(scale));
    CHECK(fails(scale.launch(new_stream(), {}, nullptr, 1.0, 2.0F), Kind::invalid_argument,
                "argument 2 is double, and the kernel takes a 64-bit integer or pointer"));
    CHECK(checks_factor(scale_in(kernels_plain_fatbin)));
    for (const char* library : {"libzstd.so.1", "liblz4.so.1"}) {
        if (dlopen(library, RTLD_NOW) == nullptr) {
            SKIP("needs libzstd and liblz4");
        }
    }
    CHECK(checks_factor(scale_in(fatbin_image())));
    CHECK(checks_factor(scale_in(kernels_lz4_fatbin)));
}

TEST_CASE("PTX that marks its pointers shows a swap, and its untyped bits take anything") {
    stand_in_as_nothing("marked", {8, 8, 4});
    const auto marked = must(must(cu::Module::load(context(), R"(.version 7.0
        .target sm_75
        .address_size 64
        // .entry marked(.param .f64 a, .param .f64 b, .param .f32 c)
        .visible .entry marked(.param .u64 .ptr .align 1 data, .param .u64 count,
                               .param .b32 bits) { ret; })"))
                                 .kernel("marked"));
    const auto stream = new_stream();
    auto data = buffer_of<float>();
    CHECK(fails(marked.launch(stream, {}, data.size(), data, 1), Kind::invalid_argument,
                "argument 1 is unsigned long, and the kernel takes a pointer"));
    must(marked.launch(stream, {}, data, data.size(), 1));
    must(marked.launch(stream, {}, data, data, 1.0F));
    must(stream.synchronize());
}

TEST_CASE("types are checked on a driver that cannot describe parameters") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0");
    const auto stream = new_stream();
    stand_in_as_scale("_Z5scalePfmf");
    const auto image = must(cu::Module::load(context(), cubin_image()));
    const auto scale = must(image.kernel("_Z5scalePfmf"));
    CHECK(checks_factor(scale));
    CHECK(checks_pointer(scale));
    CHECK(scales(must(cu::Kernel::borrow(context(), scale.native()))));
}

TEST_CASE("a mangled name that lists other parameters than the kernel has is ignored") {
    stand_in_as_nothing("_Z5otherff", {4, 8});
    const auto loaded = must(cu::Module::load(context(), R"(.version 7.0
        .target sm_75
        .address_size 64
        .visible .entry _Z5otherff(.param .b32 a, .param .b64 b) { ret; })"));
    const auto stream = new_stream();
    CHECK(must(loaded.kernel("_Z5otherff")).launch(stream, {}, 1, 1L).has_value());
    must(stream.synchronize());
}

TEST_CASE("the compiler tells the types of an extern \"C\" kernel") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const std::string plain = R"(extern "C" __global__ void )" + scale_declaration;
    const std::string in_block = "extern \"C\" {\n#if 0\n__global__ void absent(int) {}\n#endif\n"
                                 "__global__ void __launch_bounds__(256) " +
                                 scale_declaration + "} // with no line end";
    for (const auto& scale :
         {compiled_scale(plain), compiled_scale(in_block, {.flags = {"-arch=compute_75"}}),
          compiled_scale("#include \"scale.cuh\"", {.headers = {{"scale.cuh", plain}}})}) {
        CHECK(checks_factor(scale));
        CHECK(checks_pointer(scale));
    }
}

TEST_CASE("a kernel whose type the compiler cannot be asked for is checked by its PTX") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const std::string kernel = R"(extern "C" __global__ void )" + scale_declaration;
    CHECK(checks_factor(compiled_scale("__device__ void scale(int) {}\n" + kernel)));
    CHECK(checks_factor(compiled_scale("namespace inner {" + kernel + "}")));
    CHECK(checks_factor(compiled_scale("KERNEL " + scale_declaration,
                                       {.flags = {R"(-DKERNEL=extern "C" __global__ void)"}})));

    const auto broken = cu::Module::compile(context(), kernel + "\nstruct Unclosed {");
    REQUIRE(fails(broken, Kind::compilation, "error"));
    CHECK(broken.error().message().find("ferrocu") == std::string::npos);
}

TEST_CASE("a pointer into ordinary memory is refused unless the GPU can read it") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto scale = kernel("scale");
    Floats values{1, 2};
    const auto launched = scale.launch(stream, {1, 2}, values.data(), values.size(), 2.0F);
    must(stream.synchronize());
    if (reads_pageable_memory()) {
        must(launched);
        CHECK(values == Floats{2, 4});
        return;
    }
    CHECK(
        fails(launched, Kind::invalid_argument, "argument 1 is float* into ordinary host memory"));
    CHECK(values == Floats{1, 2});
    const Taking<const float*> taking;
    const float on_stack = 0;
    static const float constant = 1;
    CHECK(taking.refuses(&on_stack, "const float* into ordinary host memory"));
    CHECK(fails(taking.launch(&constant), Kind::invalid_argument,
                "cannot read, and the kernel takes float const*"));
    CHECK(taking.refuses(reinterpret_cast<std::uintptr_t>(values.data()), "unsigned long"));
    CHECK(taking.accepts(reinterpret_cast<CUdeviceptr>(values.data())));
}

TEST_CASE("whether ordinary memory can be read depends on the stream's GPU") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,gh200");
    const auto second = must(cu::Context::primary(gpu(1)));
    const auto coherent = must(cu::Stream::create(second));
    Floats values{1};
    for (const auto& scale : {kernel("scale"), kernel("scale", second)}) {
        CHECK(fails(scale.launch(new_stream(), {}, values.data(), values.size(), 2.0F),
                    Kind::invalid_argument, "GPU 0 cannot read"));
        must(scale.launch(coherent, {}, values.data(), values.size(), 2.0F));
        must(coherent.synchronize());
    }
    CHECK(values == Floats{4});
}

TEST_CASE("a pointer is checked when nothing is known of the kernel") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0");
    const auto scale = must(must(cu::Module::load(context(), cubin_image())).kernel("scale"));
    Floats values{1};
    CHECK(fails(scale.launch(new_stream(), {}, values.data(), values.size(), 2.0F),
                Kind::invalid_argument, "ordinary host memory"));
    CHECK(scales(scale));
}

TEST_CASE("any other pointer is accepted") {
    NEEDS_DRIVER(CUDA_VERSION);
    const Taking<float*> taking;
    auto device = buffer_of<float>();
    auto pinned = must(cu::PinnedBuffer<float>::allocate(context(), 16));
    auto managed = must(cu::ManagedBuffer<float>::allocate(context(), 16));
    CHECK(taking.accepts(device.as_ptr(), device.as_ptr() + device.size(), pinned.as_ptr(),
                         managed.as_ptr(), static_cast<float*>(nullptr)));

    void* reserved = mmap(nullptr, kib, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(reserved != MAP_FAILED);
    CHECK(taking.accepts(reserved, reinterpret_cast<float*>(16), reinterpret_cast<float*>(-1)));
    munmap(reserved, kib);
}

TEST_CASE("a pointer is accepted for as long as its memory is registered, up to its end") {
    NEEDS_DRIVER(CUDA_VERSION);
    const Taking<float*> taking;
    Floats values(4096);
    const auto is_like_pageable = [&] {
        return taking.launch(values.data()).has_value() == reads_pageable_memory();
    };
    CHECK(is_like_pageable());
    {
        const auto pinned =
            must(cu::Registration<float>::create(context(), std::span(values).first(2048)));
        CHECK(taking.accepts(values.data(), values.data() + 2048));
    }
    CHECK(is_like_pageable());
}

TEST_CASE("the checks ask the driver only about a raw pointer, and once for device memory") {
    SIMULATOR_ONLY();
    const auto stream = new_stream();
    const auto scale = kernel("scale");
    auto data = on_gpu(stream, Floats{1});
    const auto launch_with = [&](const auto& argument) {
        must(scale.launch(stream, {}, argument, data.size(), 2.0F));
    };
    launch_with(data.as_ptr());
    for (const char* function :
         {"cuPointerGetAttributes", "cuDeviceGetAttribute", "cuKernelGetName"}) {
        CHECK(calls_in(function, [&] {
                  launch_with(data);
                  launch_with(data.span());
                  launch_with(data.native());
                  launch_with(data.as_ptr());
              }) == 0);
    }
    must(stream.synchronize());
}
