#include <elf.h>

#include "launching.hpp"

using namespace test;

namespace {

cu::Result<cu::Module> load(Image image) {
    return cu::Module::load(context(), image);
}

bool has_scale(const cu::Result<cu::Module>& loaded) {
    return scales(must(must(loaded).kernel("scale")));
}

template <class T>
std::vector<unsigned char> with_field(Image image, std::size_t offset, T value) {
    std::vector<unsigned char> changed(image.begin(), image.end());
    std::memcpy(&changed.at(offset), &value, sizeof value);
    return changed;
}

const std::string scale_source = R"(
    template <class T> __global__ void scale(T* data, size_t count, T factor) {
        const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < count) data[i] *= factor;
    })";

} // namespace

TEST_CASE("a fatbin and a cubin load, from any address, and are finished with at once") {
    const bool is_hopper = gpu().properties().compute_capability.major == 9;
    for (const Image image : {fatbin_image(), is_hopper ? cubin_image() : fatbin_image()}) {
        std::vector<unsigned char> shifted(image.size() + 1);
        std::ranges::copy(image, shifted.begin() + 1);
        const auto loaded = load(Image(shifted).subspan(1));
        std::ranges::fill(shifted, 0);
        CHECK(has_scale(loaded));
    }
}

TEST_CASE("PTX loads from bytes with no NUL after them, and from any kind of string") {
    const std::string ptx(ptx_image().begin(), ptx_image().end());
    const std::string followed = ptx + ".entry broken( {{{";
    CHECK(has_scale(cu::Module::load(context(), std::string_view(followed).substr(0, ptx.size()))));
    CHECK(has_scale(cu::Module::load(context(), ptx.c_str())));
    CHECK(has_scale(cu::Module::load(context(), "/* a comment */\r\n" + ptx + '\0')));
}

TEST_CASE("a file loads, and one that cannot be read or is not code is named") {
    const Scratch folder;
    const Image image = fatbin_image();
    const auto from = [](const std::string& path) {
        return cu::Module::load_file(context(), path);
    };
    CHECK(has_scale(from(folder.write("a.fatbin", {image.begin(), image.end()}))));
    CHECK(fails(from(folder.path("absent.ptx")), Kind::io, "No such file"));
    CHECK(fails(from(folder.path()), Kind::io, "not an ordinary file"));
    CHECK(fails(from(folder.write("empty.ptx", "")), Kind::compilation, "empty.ptx"));
}

TEST_CASE("an image that is cut short anywhere is refused") {
    for (const Image image : {fatbin_image(), cubin_image()}) {
        std::size_t accepted = 0;
        for (std::size_t size = 4; size < image.size(); size += size < 100 ? 1 : 61) {
            // Exactly as long as it says, so that a sanitizer sees a read beyond it.
            const std::vector<unsigned char> cut(image.data(), image.data() + size);
            accepted += fails(load(cut), Kind::compilation, "cut short") ? 0 : 1;
        }
        CHECK(accepted == 0);
        CHECK(fails(load(image.first(image.size() - 1)), Kind::compilation, "cut short"));
    }
    CHECK(fails(load(ptx_image().first(ptx_image().size() - 40)), Kind::compilation));
}

TEST_CASE("an image whose parts lie outside it is refused") {
    Elf64_Ehdr header{};
    std::memcpy(&header, cubin_image().data(), sizeof header);
    const std::size_t second_section = header.e_shoff + sizeof(Elf64_Shdr);
    for (const std::uint64_t wild : {std::uint64_t{1} << 30U, ~std::uint64_t{7}}) {
        for (const std::size_t field :
             {offsetof(Elf64_Ehdr, e_shoff), offsetof(Elf64_Ehdr, e_phoff),
              second_section + offsetof(Elf64_Shdr, sh_offset),
              second_section + offsetof(Elf64_Shdr, sh_size)}) {
            CHECK(
                fails(load(with_field(cubin_image(), field, wild)), Kind::compilation, "damaged"));
        }
        // The size of the whole, and of its first member.
        for (const std::size_t field : {8, 24}) {
            CHECK(
                fails(load(with_field(fatbin_image(), field, wild)), Kind::compilation, "damaged"));
        }
    }
    CHECK(fails(load(with_field(fatbin_image(), 20, 0U)), Kind::compilation, "damaged"));
}

TEST_CASE("what is not device code is told apart") {
    CHECK(fails(load({}), Kind::compilation, "empty"));
    CHECK(fails(load(noise(5000)), Kind::compilation, "5000 bytes are not PTX"));
    CHECK(fails(cu::Module::load(context(), "/* unclosed .version"), Kind::compilation, "not PTX"));
    CHECK(fails(cu::Module::load(context(), scale_source), Kind::compilation, "Module::compile"));
    const auto for_host =
        with_field(cubin_image(), offsetof(Elf64_Ehdr, e_machine), Elf64_Half{EM_X86_64});
    CHECK(fails(load(for_host), Kind::compilation, "not a 64-bit cubin"));
}

TEST_CASE("PTX that is newer than the driver says what the driver supports") {
    CHECK(fails(cu::Module::load(context(), ".version 9.9\n.target sm_75\n.address_size 64\n"),
                Kind::unsupported, "the driver supports CUDA"));
}

TEST_CASE("PTX that does not compile carries the driver's log") {
    GPU_ONLY();
    CHECK(fails(cu::Module::load(context(), ".version 7.0\n.target sm_75\n.address_size 64\n"
                                            ".visible .entry broken() { frobnicate; ret; }"),
                Kind::compilation, "frobnicate"));
}

TEST_CASE("an unknown kernel is an error that names it") {
    const auto loaded = must(load(ptx_image()));
    CHECK(fails(loaded.kernel("scail"), Kind::invalid_argument, "scail"));
    CHECK(fails(loaded.kernel(""), Kind::invalid_argument, "none of that name"));
    CHECK(fails(loaded.kernel({"scale\0d", 7}), Kind::invalid_argument, "none of that name"));
    CHECK(must(loaded.kernel(std::string_view("scaled").substr(0, 5))).name() == "scale");
}

TEST_CASE("a module and a kernel can be borrowed, and are then not unloaded") {
    const auto owner = must(load(fatbin_image()));
    CHECK(has_scale(cu::Module::borrow(context(), owner.native())));
    const auto scale = must(owner.kernel("scale"));
    CHECK(scales(must(cu::Kernel::borrow(context(), scale.native()))));
    must(context().synchronize());
    CHECK(scales(scale));
    CHECK(fails(cu::Module::borrow(context(), nullptr), Kind::invalid_argument, "null"));
    CHECK(fails(cu::Kernel::borrow(context(), nullptr), Kind::invalid_argument, "null"));
}

TEST_CASE("a module that is dropped with work queued is unloaded after it, with no wait") {
    const auto stream = new_stream();
    auto data = on_gpu(stream, Floats{1, 2});
    must(context().synchronize());
    std::optional scale = kernel("scale");
    const auto modules = [] {
        return ferrocu_sim() != nullptr ? ferrocu_sim()->usage().modules : 0;
    };
    const auto with_it = modules();
    const Gate gate(stream);
    must(launch_scale(*scale, stream, data, 3.0F));
    scale.reset();
    CHECK(modules() == with_it);
    gate.open();
    must(context().synchronize());
    CHECK(contents(data) == Floats{3, 6});
    CHECK(modules() == (ferrocu_sim() != nullptr ? with_it - 1 : 0));
}

TEST_CASE("a module can be dropped in a host callback") {
    const auto stream = new_stream();
    bool has_run = false;
    must(stream.call([held = std::optional(kernel("scale")), &has_run]() mutable {
        held.reset();
        has_run = true;
    }));
    must(stream.synchronize());
    must(context().synchronize());
    CHECK(has_run);
}

TEST_CASE("source compiles with flags and headers, and a template is found by its own name") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    stand_in_as_scale("_Z5scaleIfEvPT_mS0_");
    const cu::CompileOptions options{.flags = {"-DWANTED"},
                                     .headers = {{"scale.cuh", scale_source}},
                                     .kernels = {"scale<float>"}};
    const auto source = "#ifdef WANTED\n#include \"scale.cuh\"\n#endif";
    const auto compiled = must(cu::Module::compile(context(), source, options));
    CHECK(scales(must(compiled.kernel("scale<float>"))));

    const auto as_ptx = must(cu::Module::compile(
        context(), scale_source, {.flags = {"-arch=compute_75"}, .kernels = {"scale<float>"}}));
    CHECK(must(as_ptx.kernel("scale<float>")).attributes().ptx_version == 75);
}

TEST_CASE("a compile error carries the log") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const auto broken = cu::Module::compile(context(), "\n__global__ void f() { unheard_of = 1; }",
                                            {.name = "mine.cu"});
    CHECK(fails(broken, Kind::compilation, "mine.cu(2): error"));
    CHECK(fails(broken, Kind::compilation, "unheard_of"));
    CHECK(fails(cu::Module::compile(context(), "", {.flags = {"--bogus"}}), Kind::compilation,
                "--bogus"));
}

TEST_CASE("NVRTC is loaded only to compile, and its absence says what to do") {
    IN_NEW_PROCESS("FERROCU_NVRTC=/no/such/libnvrtc.so");
    CHECK(scales(kernel("scale")));
    CHECK(dlopen(("libnvrtc.so." + std::to_string(CUDA_VERSION / 1000)).c_str(),
                 RTLD_NOW | RTLD_NOLOAD) == nullptr);
    CHECK(fails(cu::Module::compile(context(), ""), Kind::unsupported, "/no/such/libnvrtc.so"));
    setenv("FERROCU_NVRTC", "libm.so.6", 1);
    CHECK(fails(cu::Module::compile(context(), ""), Kind::unsupported, "has no nvrtc"));
}
