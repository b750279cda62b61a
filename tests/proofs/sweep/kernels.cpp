// The rows for modules, launches, graphs and textures.
#include "sweep.hpp"

namespace sweep {
namespace {

void modules(Trial& t) {
    t.with([&] { return cu::Module::load(t.context, ptx_image()); },
           [&](const cu::Module& code) {
               const auto scale = TRIED(code.kernel("scale"));
               CHECK(scales(scale, t.stream));
               CHECK(TRIED(cu::Module::borrow(t.context, code.native())).native() == code.native());
               CHECK(scales(TRIED(cu::Kernel::borrow(t.context, scale.native())), t.stream));
           });
}

void module_file(Trial& t) {
    const Scratch folder;
    const Image image = fatbin_image();
    const std::string path = folder.write("code", {image.begin(), image.end()});
    CHECK(TRIED(cu::Module::load_file(t.context, path)).native() != nullptr);
}

void module_source(Trial& t) {
    if (!has_nvrtc(t.context)) {
        SKIP("needs NVRTC");
    }
    CHECK(TRIED(cu::Module::compile(t.context, "__global__ void f() {}")).native() != nullptr);
}

void launches(Trial& t) {
    const auto scale = kernel("scale", t.context);
    auto data = on_gpu(t.stream, Floats(8, 1));
    TRIED(launch_scale(scale, t.other, data, 2));
    CHECK(contents(data) == Floats(8, 2));
    const cu::Grid grid = TRIED(scale.occupying(t.context));
    CHECK(TRIED(scale.blocks_per_sm(t.context, grid)) > 0);
}

void graphs(Trial& t) {
    const auto work = [&] { return cu::copy(t.stream, t.source, t.target); };
    t.with([&] { return cu::Graph::capture(t.stream, work); },
           [&](const cu::Graph& graph) {
               TRIED(graph.launch(t.other));
               t.expect_known(t.target);
               const auto borrowed = TRIED(cu::Graph::borrow(t.context, graph.native()));
               TRIED(borrowed.launch(t.stream));
           });
    t.expect_known(t.target);
}

void linked_source(Trial& t) {
    if (!has_nvrtc(t.context)) {
        SKIP("needs NVRTC");
    }
    const Scratch folder;
    setenv("FERROCU_COMPILE_CACHE", folder.path().c_str(), 1);
    CHECK(
        TRIED(cu::Module::compile(t.context, "", {.sources = {{"f.cu", "__global__ void f() {}"}}}))
            .native() != nullptr);
}

void names_and_variables(Trial& t) {
    const auto module = hopper(t.context);
    CHECK(TRIED(module.kernel_names()).size() == 6);
    const auto other = authored(t.context);
    CHECK(contents(TRIED(other.global<int>("tables::primes"))) == Ints{2, 3, 5});
}

void launch_options(Trial& t) {
    const auto module = hopper(t.context);
    const auto count = TRIED(module.kernel<void(int*)>("count_in_eights"));
    CHECK(TRIED(count.occupying(t.context, {.max_threads = 32})).blocks.x % 8 == 0);
    TRIED(
        count.launch(t.stream, cu::Grid{8}.with({.cooperative = true, .priority = -1}), t.target));
    CHECK(TRIED(cu::read_value(t.other, t.target)) == 8);
    TRIED(cu::write_value(t.stream, 0, t.target));
}

/// What `launch` and `global_of` do once the runtime has given them its handles.
void runtime_handles(Trial& t) {
    const auto loaded = kernel("scale", t.context);
    CHECK(scales(TRIED(cu::detail::runtime_kernel(t.context, loaded.native(), 3)), t.stream));
    const auto find = [&] { return cu::Result<void*>(t.target.as_ptr()); };
    CHECK(TRIED(cu::detail::runtime_variable(t.context, 4, find)).bytes == 4);
}

void graph_updates(Trial& t) {
    const auto clear = [&] { return cu::fill(t.stream, t.target, 0); };
    const auto copy = [&] { return cu::copy(t.stream, t.source, t.target); };
    const auto graph = must(cu::Graph::capture(t.stream, clear));
    CHECK(TRIED(graph.update(t.stream, clear)));
    CHECK_FALSE(TRIED(graph.update(t.stream, [&] { return clear().and_then(copy); })));
    must(graph.launch(t.other));
    t.expect_known(t.target);
}

void textures(Trial& t) {
    t.with([&] { return cu::TextureArray<int>::allocate(t.context, 32, 32); },
           [&](const cu::TextureArray<int>& array) {
               TRIED(cu::copy(t.stream, t.known, array));
               TRIED(cu::copy(t.other, array, t.target));
               t.with([&] { return cu::Texture::over(array); }, [](const cu::Texture&) {});
           });
    t.expect_known(t.target);
    CHECK(TRIED(cu::Texture::over(t.source)).native() != 0);
    CHECK(TRIED(cu::Texture::over_rows(t.source, {32, 32})).native() != 0);
    TRIED(cu::tensor_map(t.target, {{32, 32}, {8, 8}}));
}

} // namespace

Rows kernel_rows() {
    return {
        {"modules", modules},
        {"a module from a file", module_file},
        {"a module from source", module_source},
        {"launches", launches},
        {"graphs", graphs},
        {"linked sources", linked_source},
        {"names and variables", names_and_variables},
        {"launch options", launch_options},
        {"the runtime's kernels", runtime_handles},
        {"updating a graph", graph_updates},
        {"textures", textures},
    };
}

} // namespace sweep
