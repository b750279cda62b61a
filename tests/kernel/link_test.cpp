// Several sources, and the cache of compiled code.
#include <filesystem>
#include <fstream>
#include <future>

#include "authored.hpp"

using namespace test;

namespace {

namespace fs = std::filesystem;

#define NEEDS_NVRTC()                                                                              \
    NEEDS_DRIVER(CUDA_VERSION)                                                                     \
    if (!has_nvrtc()) {                                                                            \
        SKIP("needs NVRTC");                                                                       \
    }

const std::string answer_source = R"(extern "C" __global__ void answer(int* to) { *to = VALUE; })";

int answer_of(const cu::Module& module) {
    const auto stream = new_stream();
    auto value = on_gpu(stream, std::vector{0});
    must(must(module.kernel("answer")).launch(stream, {}, value));
    return must(cu::read_value(stream, value));
}

/// Points the cache at a new folder until it is dropped.
class TestCache {
public:
    TestCache() { setenv("FERROCU_COMPILE_CACHE", folder.path("cache").c_str(), 1); }
    ~TestCache() {
        setenv("FERROCU_COMPILE_CACHE", "off", 1);
        unsetenv("FERROCU_COMPILE_CACHE_LIMIT");
    }

    [[nodiscard]] std::vector<fs::path> entries(const std::string& under = "cache") const {
        std::vector<fs::path> all;
        std::error_code ignored;
        for (const auto& each : fs::recursive_directory_iterator(folder.path(under), ignored)) {
            if (each.is_regular_file()) {
                all.push_back(each.path());
            }
        }
        return all;
    }

    /// A store puts a new file in an entry's place, which ends this second link to it.
    [[nodiscard]] bool hits(const std::function<void()>& compile) const {
        const auto before = entries();
        fs::remove_all(folder.path("links"));
        for (const fs::path& entry : before) {
            fs::create_hard_link(entry, folder.path("links/" + entry.filename().string()));
        }
        compile();
        return !before.empty() && entries() == before &&
               std::ranges::all_of(
                   before, [](const fs::path& entry) { return fs::hard_link_count(entry) == 2; });
    }

    Scratch folder;
};

int compiled_answer(const std::string& head, const cu::CompileOptions& options = {}) {
    return answer_of(must(cu::Module::compile(context(), head + "\n" + answer_source, options)));
}

/// tools/dev/leaks.supp names this.
[[gnu::noinline]] cu::Result<cu::Module> link_undefined_symbol(const std::string& source) {
    return cu::Module::compile(context(), source, {.sources = {{"other.cu", ""}}});
}

} // namespace

TEST_CASE("several sources are linked, with each other's functions and variables") {
    NEEDS_NVRTC()
    const cu::CompileOptions options{
        .flags = {"-arch=compute_75", "-DVALUE=twice(base)"},
        .headers = {{"shared.cuh", "extern __device__ int base; __device__ int twice(int);"}},
        .sources = {{"twice.cu", "__device__ int twice(int x) { return 2 * x; }"},
                    {"base.cu", R"(#include <ferrocu/view.hpp>
                                   __device__ int base = 21;
                                   extern "C" __global__ void last(ferrocu::View<int> to, float) { to[0] = base; })"}}};
    const auto module =
        must(cu::Module::compile(context(), "#include \"shared.cuh\"\n" + answer_source, options));
    CHECK(answer_of(module) == 42);
    must(cu::fill(must(module.global<int>("base")), 4));
    CHECK(answer_of(module) == 8);

    const auto stream = new_stream();
    auto value = on_gpu(stream, std::vector{0});
    const auto last = must(module.kernel("last"));
    must(last.launch(stream, {}, cu::view(value), 0.0F));
    CHECK(contents(value)[0] == 4);
    CHECK(
        fails(last.launch(stream, {}, cu::view(value), 1), Kind::invalid_argument, "takes float"));
}

TEST_CASE("a link's errors name the source or the symbol") {
    NEEDS_NVRTC()
    const std::string head = "__device__ int missing();\n#define VALUE missing()\n";
    const auto link = [&](const char* other) {
        return cu::Module::compile(context(), head + answer_source,
                                   {.sources = {{"other.cu", other}}});
    };
    CHECK(fails(link_undefined_symbol(head + answer_source), Kind::compilation, "missing"));
    CHECK(fails(link("nonsense"), Kind::compilation, "other.cu(1)"));
    CHECK(fails(
        link(
            R"(__device__ int missing() { return 1; } extern "C" __global__ void answer(int*) {})"),
        Kind::compilation, R"(answer is defined in both "source.cu" and "other.cu")"));
}

TEST_CASE("only inline functions, templates and private names may be defined twice") {
    NEEDS_NVRTC()
    const auto twice = [](const std::string& text) {
        return cu::Module::compile(context(), text, {.sources = {{"again.cu", text}}});
    };
    CHECK(fails(twice("__device__ int f(int x) { return x; }"), Kind::compilation,
                "f(int) is defined in both"));
    CHECK(fails(twice("__constant__ double table[2];"), Kind::compilation,
                "table is defined in both"));
    CHECK(twice(R"(
        static __device__ int own;
        inline __device__ __noinline__ int f() { return ++own; }
        template <class T> __global__ void g(T* to) { *to = f(); }
        template __global__ void g(int*);)"));
}

TEST_CASE("a kernel launches a kernel") {
    NEEDS_NVRTC()
    const auto module = must(cu::Module::compile(context(), R"(
        __global__ void child(int* to) { *to = 7; }
        extern "C" __global__ void answer(int* to) { child<<<1, 1>>>(to); })",
                                                 {.flags = {"-rdc=true"}}));
    CHECK(must(module.kernel_names()) == std::vector<std::string>{"answer", "child"});
    if (ferrocu_sim() != nullptr) {
        CHECK(fails(must(module.kernel("answer")).launch(new_stream(), {}, nullptr),
                    Kind::unsupported));
    } else {
        CHECK(answer_of(module) == 7);
    }
}

TEST_CASE("a hit gives all that the compiler did") {
    NEEDS_NVRTC()
    const TestCache cache;
    const auto compile = [] {
        const auto module = must(cu::Module::compile(
            context(), "template <int> __global__ void f() { int unused; }\n" + answer_source,
            {.flags = {"-DVALUE=3"}, .kernels = {"f<1 + 1>"}}));
        CHECK(answer_of(module) == 3);
        CHECK(module.log().find("unused") != std::string::npos);
        must(module.kernel("f<1 + 1>"));
        auto wrong = on_gpu(new_stream(), Floats(1));
        CHECK(fails(must(module.kernel("answer")).launch(new_stream(), {}, wrong),
                    Kind::invalid_argument, "takes int*"));
    };
    CHECK_FALSE(cache.hits(compile));
    CHECK(cache.hits(compile));
    CHECK(fs::status(cache.entries().at(0)).permissions() ==
          (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a change to anything that the compiler reads is a miss") {
    NEEDS_NVRTC()
    const TestCache cache;
    const Scratch& files = cache.folder;
    const cu::CompileOptions folders{
        .flags = {"-I" + files.path("first"), "-I" + files.path("second")}};
    files.write("second/outer.h", "#  include /* it */ \"deep/inner.h\"");
    const auto nested = [&] { return compiled_answer("#include <outer.h>", folders); };
    // Of one length and within one tick, so that only the contents tell.
    for (const int value : {1, 2}) {
        files.write("second/deep/inner.h", "#define VALUE " + std::to_string(value));
        CHECK(nested() == value);
    }
    CHECK(cache.hits([&] { CHECK(nested() == 2); }));
    files.write("first/outer.h", "#define VALUE 3");
    CHECK(nested() == 3);

    const std::string asks =
        "#if __has_include(<maybe.h>)\n#define VALUE 5\n#else\n#define VALUE 4\n#endif";
    CHECK(compiled_answer(asks, folders) == 4);
    files.write("second/maybe.h", "");
    CHECK(compiled_answer(asks, folders) == 5);

    for (const int value : {6, 7}) {
        const std::string number = std::to_string(value);
        const std::string path = files.write("named.h", "#define VALUE " + number);
        CHECK(compiled_answer("", {.flags = {"--pre-include=" + path}}) == value);
        CHECK(compiled_answer("#include NAMED", {.flags = {"-DNAMED=\"" + path + "\""}}) == value);
        CHECK(compiled_answer("#include <given.h>",
                              {.headers = {{"given.h", "#define VALUE " + number}}}) == value);
        CHECK(compiled_answer("", {.flags = {"-DVALUE=" + number}}) == value);
        CHECK(compiled_answer("extern __device__ int VALUE;",
                              {.sources = {{"v.cu", "__device__ int VALUE = " + number + ";"}}}) ==
              value);
    }
}

TEST_CASE("each GPU has entries of its own") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100")
    NEEDS_NVRTC()
    const TestCache cache;
    for (const int ordinal : {0, 1, 0}) {
        must(cu::Module::compile(must(cu::Context::primary(gpu(ordinal))), ""));
    }
    CHECK(cache.entries().size() == 2);
}

TEST_CASE("a damaged entry is compiled again, and mended") {
    NEEDS_NVRTC()
    const TestCache cache;
    const auto compile = [] { CHECK(compiled_answer("#define VALUE 8") == 8); };
    compile();
    const fs::path entry = cache.entries().at(0);
    const std::string whole = read_file(entry);
    std::string flipped = whole;
    flipped[whole.size() * 3 / 4] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2), std::string(),
                                       std::string("99999999999999999999:")}) {
        std::ofstream(entry, std::ios::binary) << damaged;
        CHECK_FALSE(cache.hits(compile));
    }
    CHECK(cache.hits(compile));
}

TEST_CASE("the cache keeps to its limit by dropping the oldest, and leaves other files") {
    NEEDS_NVRTC()
    const TestCache cache;
    const auto compile = [] { CHECK(compiled_answer("#define VALUE 9") == 9); };
    compile();
    const fs::path entry = cache.entries().at(0);
    const std::string part = "cache/" + entry.parent_path().filename().string();
    fs::remove(entry);
    const auto old_file = [&](const std::string& name, int hours) {
        const std::string path = cache.folder.write(part + name, std::string(400 * kib, 'x'));
        fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(hours));
        return path;
    };
    const std::array old{old_file("/notes", 9), old_file("/kernel-1", 3), old_file("/kernel-2", 2),
                         old_file("/kernel-3", 1)};
    // Each of the 16 subfolders gets 1 MiB.
    setenv("FERROCU_COMPILE_CACHE_LIMIT", "16 MiB", 1);
    compile();
    CHECK((fs::exists(old[0]) && !fs::exists(old[1]) && fs::exists(old[2]) && fs::exists(old[3]) &&
           fs::exists(entry)));

    fs::remove(entry);
    setenv("FERROCU_COMPILE_CACHE_LIMIT", "1k", 1);
    compile();
    CHECK_FALSE(fs::exists(entry));
    setenv("FERROCU_COMPILE_CACHE_LIMIT", "plenty", 1);
    CHECK(fails(cu::Module::compile(context(), ""), Kind::invalid_setting,
                "FERROCU_COMPILE_CACHE_LIMIT"));
}

TEST_CASE("processes share the user's cache folder, and do without one") {
    NEEDS_NVRTC()
    if (is_child()) {
        CHECK(compiled_answer("#define VALUE 10") == 10);
        return;
    }
    const TestCache cache;
    const auto run_with = [](const std::string& setting) {
        return run_this_case({"FERROCU_COMPILE_CACHE=", "XDG_CACHE_HOME=", setting});
    };
    std::vector<std::future<Outcome>> children;
    children.reserve(3);
    for (int i = 0; i < 3; ++i) {
        children.push_back(
            std::async(std::launch::async, run_with, "HOME=" + cache.folder.path("home")));
    }
    for (auto& child : children) {
        expect_success(child.get());
    }
    CHECK(cache.entries("home/.cache/ferrocu").size() == 1);
    expect_success(run_with("HOME=" + cache.folder.write("a file", "")));
}
