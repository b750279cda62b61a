#include <elf.h>

#include <tuple>
#include <utility>

#include "kernels_cubin_only.fatbin.h"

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

/// With a version that every driver reads.
std::string ptx_text() {
    std::string text(ptx_image().begin(), ptx_image().end());
    return text.replace(text.find(".version"), 12, ".version 8.0");
}

bool is_hopper() {
    return gpu().properties().compute_capability.major == 9;
}

/// A header, a section that is aligned to 8 bytes, one that is not, and the end.
constexpr char tile_ir[] = "\177TileIR\0\15\1\0\0"
                           "\202\1\10\313"
                           "\0"
                           "\1\4\0\0\0\0";

} // namespace

TEST_CASE("a fatbin and a cubin load, from any address, and are finished with at once") {
    for (const Image image : {fatbin_image(), is_hopper() ? cubin_image() : fatbin_image()}) {
        std::vector<unsigned char> shifted(image.size() + 1);
        std::ranges::copy(image, shifted.begin() + 1);
        const auto loaded = load(Image(shifted).subspan(1));
        std::ranges::fill(shifted, 0);
        CHECK(has_scale(loaded));
    }
}

TEST_CASE("PTX loads from bytes with no NUL after them, and from any kind of string") {
    NEEDS_DRIVER(CUDA_VERSION);
    const std::string ptx = ptx_text();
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
    CHECK(fails(cu::Module::load(context(), "__global__ void f() {}"), Kind::compilation,
                "Module::compile"));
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
    NEEDS_DRIVER(CUDA_VERSION);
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

TEST_CASE("PTX loads as editors save it") {
    const Scratch folder;
    const std::string ptx = ptx_text();
    const std::string marked = "\xef\xbb\xbf" + ptx;
    for (const std::string& text :
         {marked, with_line_ends(marked, "\r\n"), with_line_ends(ptx, "\r"), " \f\t\n" + ptx,
          "// caf\xc3\xa9\n" + ptx + "/* caf\xe9 */ // no line end", "\xc2\xa0" + ptx,
          ptx + ".file 1 \"caf\xc3\xa9.cu\"\n", ptx + '\0' + "\xff"}) {
        CAPTURE(text.substr(0, 20));
        CHECK(has_scale(cu::Module::load(context(), text)));
    }
    CHECK(has_scale(cu::Module::load_file(context(), folder.write("caf\xc3\xa9 1.ptx", marked))));
    CHECK(fails(cu::Module::load(context(), std::string("\xff\xfe.\0v\0", 6)), Kind::compilation,
                "UTF-16"));
    CHECK(fails(cu::Module::load(context(), ".version 7.0\n.target sm_75\n.entry caf\xc3\xa9() {}"),
                Kind::compilation, "line 3 of the PTX has a character outside ASCII"));
}

TEST_CASE("an image in an array of char keeps its length, and a pointer to one is explained") {
    static char embedded[sizeof kernels_cubin_only_fatbin + 64 * kib];
    for (const Image image : {cubin_image(), Image(kernels_cubin_only_fatbin)}) {
        REQUIRE(image.size() <= sizeof embedded);
        std::memcpy(embedded, image.data(), image.size());
        CHECK((!is_hopper() || has_scale(cu::Module::load(context(), std::as_const(embedded)))));
        CHECK(fails(cu::Module::load(context(), &embedded[0]), Kind::compilation, "pass an array"));
    }
    CHECK(fails(cu::Module::load(context(), nullptr), Kind::compilation, "empty"));
}

TEST_CASE("code for another loader is named") {
    for (const auto& [start, name] : {std::pair("\xed\x43\x4e\x7f", "OptiX IR or LTO IR"),
                                      {"BC\xc0\xde", "LLVM bitcode"},
                                      {"\xb1\x43\x62\x46", "wrapper"},
                                      {"!<arch>\n", "static library"}}) {
        CHECK(fails(cu::Module::load(context(), start + std::string(60, '\1')), Kind::compilation,
                    name));
    }
}

TEST_CASE("Tile IR is measured, and then goes to a driver that can load it") {
    const std::string_view whole(tile_ir, sizeof tile_ir);
    for (std::size_t size = 8; size < whole.size(); ++size) {
        CHECK(fails(cu::Module::load(context(), whole.substr(0, size)), Kind::compilation,
                    "the Tile IR of " + std::to_string(size) + " bytes is cut short"));
    }
    if (must(cu::driver::version()) < 13010) {
        CHECK(
            fails(cu::Module::load(context(), whole), Kind::unsupported, "Tile IR needs a driver"));
    }
}

TEST_CASE("a fatbin from a newer toolkit is left to the driver, which runs its cubin") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0");
    CHECK(fails(load(ptx_image()), Kind::unsupported, "the PTX is newer than the driver"));
    CHECK(has_scale(load(fatbin_image())));
    CHECK(has_scale(load(cubin_image())));
}

TEST_CASE("the driver is asked for no parameter that a kernel lacks") {
    if (!is_hopper() || must(cu::driver::version()) < 12040) {
        SKIP("needs compute 9.0 and CUDA 12.4");
    }
    if (dlopen("libzstd.so.1", RTLD_NOW) == nullptr || dlopen("liblz4.so.1", RTLD_NOW) == nullptr) {
        SKIP("needs libzstd and liblz4");
    }
    const auto stream = new_stream();
    const std::string text = ptx_text();
    const std::vector<unsigned char> ptx(text.begin(), text.end());
    for (const Image image :
         {Image(ptx), cubin_image(), fatbin_image(), Image(kernels_cubin_only_fatbin)}) {
        const auto loaded = must(load(image));
        for (const auto& each : {std::pair("nothing", 0U), {"scale", 3U}, {"sum_arguments", 5U}}) {
            const auto check_count = [&] {
                CHECK(fails(must(loaded.kernel(each.first)).launch(stream, {}, 1),
                            Kind::invalid_argument,
                            "it takes " + std::to_string(each.second) + " arguments"));
            };
            if (ferrocu_sim() != nullptr) {
                CHECK(calls_in("cuKernelGetParamInfo", check_count) == each.second);
            } else {
                check_count();
            }
        }
    }
}

TEST_CASE("driver 13.2 counts a borrowed kernel's parameters, and loads Tile IR") {
    ON_MACHINE("FERROCU_SIM_DRIVER=13.2");
    const auto scale = kernel("scale");
    CHECK(calls_in("cuKernelGetParamInfo", [&] {
              CHECK(scales(must(cu::Kernel::borrow(context(), scale.native()))));
          }) == 3);
    CHECK(cu::Module::load(context(), tile_ir).has_value());
}

TEST_CASE("a module, a kernel and a graph that were moved from still work") {
    const auto stream = new_stream();
    auto data = on_gpu(stream, Floats{1});
    auto loaded = must(load(fatbin_image()));
    auto scale = must(loaded.kernel("scale"));
    auto graph =
        must(cu::Graph::capture(stream, [&] { return launch_scale(scale, stream, data, 2.0F); }));
    // NOLINTBEGIN(bugprone-use-after-move, performance-move-const-arg)
    std::tuple taken(std::move(loaded), std::move(scale), std::move(graph));
    taken = std::forward_as_tuple(std::move(loaded), std::move(scale), std::move(graph));
    CHECK(has_scale(loaded));
    CHECK((loaded.log().empty() && loaded.context() == context()));
    CHECK((scale.name() == "scale" && scale.attributes().max_threads > 0));
    CHECK(scales(scale));
    CHECK_FALSE(must(scale.occupying(context())).empty());
    CHECK(graph.native() == std::get<2>(taken).native());
    must(graph.launch(stream));
    // NOLINTEND(bugprone-use-after-move, performance-move-const-arg)
    CHECK(contents(data) == Floats{2});
}
