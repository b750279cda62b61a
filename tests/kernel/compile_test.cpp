#include <locale.h> // NOLINT(modernize-deprecated-headers): uselocale is POSIX's

#include "launching.hpp"

using namespace test;

namespace {

const std::string scale_source = R"(
    template <class T> __global__ void scale(T* data, size_t count, T factor) {
        const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < count) data[i] *= factor;
    })";

const std::string mark = "\xef\xbb\xbf";

bool compiles_scale(const std::string& source, cu::CompileOptions options = {}) {
    stand_in_as_scale("_Z5scaleIfEvPT_mS0_");
    options.kernels = {"scale<float>"};
    return scales(
        must(must(cu::Module::compile(context(), source, options)).kernel("scale<float>")));
}

/// Lays out a toolkit with old_nvrtc.c for its NVRTC, and gives that library's path.
std::string install_old_nvrtc(const Scratch& toolkit) {
    toolkit.write("lib/libnvrtc-builtins.so.12.99",
                  read_file(built("tests/kernel/libold_builtins.so")));
    return toolkit.write("lib/libnvrtc.so.12", read_file(built("tests/kernel/libold_nvrtc.so")));
}

} // namespace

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

TEST_CASE("a driver that refuses the compiled fatbin is given its cubin") {
    SIMULATOR_ONLY()
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const Faults refusal("cuLibraryLoadData:1:NO_BINARY_FOR_GPU");
    CHECK(compiles_scale(scale_source));
    CHECK(ferrocu_sim()->faults_fired() > 0);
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

TEST_CASE("source and headers compile as editors save them") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const std::string text =
        mark + "// caf\xc3\xa9 \xe9\n#define TWO \\\n 2" + scale_source + " // end";
    CHECK(compiles_scale(with_line_ends(text, "\r\n"), {.name = "caf\xc3\xa9.cu"}));
    CHECK(compiles_scale(with_line_ends(text, "\r")));
    CHECK(compiles_scale(mark + "#include \"scale.cuh\"\n" + mark + "#include \"empty.cuh\"",
                         {.headers = {{"scale.cuh", text}, {" empty.cuh\r", mark}}}));
    CHECK(fails(cu::Module::compile(context(), std::string("\xff\xfe/\0/\0", 6)), Kind::compilation,
                "UTF-16"));
}

TEST_CASE("included files may have a byte order mark, and each name still finds its own file") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const Scratch folder;
    folder.write("a b/value.h", mark + "#pragma once\r\nconstexpr int outer = 1;");
    folder.write("a b/sub/value.h", "#pragma once\nconstexpr int inner = 2;\n#include \"scale.h\"");
    folder.write("a b/sub/scale.h", mark +
                                        "#pragma once\n # include \"value.h\" // inner\n"
                                        "#include \"../value.h\"\n" +
                                        scale_source);
    const std::string source = "#include <sub/scale.h>\n#include \"value.h\"\n#include <given.h>\n"
                               "#if 0\n#include <absent.h>\n#endif\n"
                               "static_assert(outer + inner + given == 7, \"\");";
    CHECK(compiles_scale(source, {.flags = {"-I", folder.path("a b")},
                                  .headers = {{"given.h", "constexpr int given = 4;"}}}));
    CHECK(fails(cu::Module::compile(context(), "#include <value.h>\nint x = unheard_of;",
                                    {.flags = {"--include-path=" + folder.path("a b")}}),
                Kind::compilation, "source.cu(2): error"));
    folder.write("a b/old.h",
                 "// lone CRs\rconstexpr int old = 1;\r#if 0\r#include <wide.h>\r#endif\r");
    folder.write("a b/wide.h", std::string("\xFF\xFEx\0", 4));
    CHECK(compiles_scale("#include <old.h>\nstatic_assert(old == 1, \"\");\n" +
                             std::string(scale_source),
                         {.flags = {"-I", folder.path("a b")}}));
}

TEST_CASE("the toolkit's headers are found, after the caller's") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    CHECK(compiles_scale("#include <cuda_fp16.h>\n#include <cuda/std/cstdint>\n"
                         "static_assert(sizeof(__half2) == sizeof(cuda::std::int32_t), \"\");" +
                         scale_source));
    const Scratch folder;
    folder.write("cuda_fp16.h", scale_source);
    CHECK(compiles_scale("#include <cuda_fp16.h>", {.flags = {"-I" + folder.path()}}));
}

TEST_CASE("the instructions of the GPU's own architecture need no flag") {
    if (!has_nvrtc() || gpu().properties().compute_capability.major != 9) {
        SKIP("needs NVRTC and compute 9.0");
    }
    CHECK(compiles_scale(scale_source + R"(
        __global__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); })"));
}

TEST_CASE("flags that are copied from a build work, or are named") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    CHECK(compiles_scale(scale_source, {.flags = {"-dlto", "", " -arch=native\r"}}));
    CHECK(compiles_scale(scale_source, {.flags = {"--dlink-time-opt", " -arch=compute_75"}}));
    CHECK(fails(cu::Module::compile(context(), scale_source, {.flags = {"--optix-ir"}}),
                Kind::compilation, "--optix-ir makes code that only OptiX can load"));
}

TEST_CASE("a module has the warnings of its source") {
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const auto log_of = [](const std::string& body) {
        return must(cu::Module::compile(context(),
                                        "extern \"C\" __global__ void f() {" + body + "}"))
            .log();
    };
    const std::string log = log_of("int never_used;");
    CHECK(log.starts_with("source.cu(1): warning"));
    CHECK(log.find("never_used") != std::string::npos);
    CHECK(log_of("") == "");
}

TEST_CASE("an NVRTC off the loader's path finds its built-ins, and the thread keeps its locale") {
    IN_NEW_PROCESS();
    const Scratch toolkit;
    setenv("FERROCU_NVRTC", (" \"" + install_old_nvrtc(toolkit) + "\"\r").c_str(), 1);
    locale_t own = newlocale(LC_ALL_MASK, "C.UTF-8", nullptr);
    REQUIRE(own != nullptr);
    for (locale_t locale : {own, LC_GLOBAL_LOCALE}) {
        uselocale(locale);
        CHECK(must(cu::Module::compile(context(), "")).kernel("from_old_nvrtc").has_value());
        CHECK(uselocale(nullptr) == locale);
    }
    freelocale(own);
}

TEST_CASE("an NVRTC that has dropped the GPU gives way to an older one") {
    ON_MACHINE("FERROCU_SIM_GPUS=v100", "FERROCU_SIM_DRIVER=13.0", "FERROCU_NVRTC", "CUDA_PATH",
               "CUDA_HOME");
    const auto without = cu::Module::compile(context(), "");
    if (without || dlopen("libnvrtc.so.13", RTLD_NOW | RTLD_NOLOAD) == nullptr) {
        SKIP("needs NVRTC 13 and no older one");
    }
    CHECK(fails(without, Kind::unsupported, "libnvrtc.so.13 has no support for compute 7.0"));
    const Scratch toolkit;
    install_old_nvrtc(toolkit);
    setenv("CUDA_HOME", toolkit.path().c_str(), 1);
    CHECK(must(cu::Module::compile(context(), "")).kernel("from_old_nvrtc").has_value());
}
