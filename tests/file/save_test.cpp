// Tensors on their way to a file.
#include "files.hpp"

using namespace test;

TEST_CASE("safetensors is written from any memory, with the widest elements first") {
    const auto stream = new_stream();
    const Scratch folder;
    const auto text = on_device(stream, "abc");
    const auto matrix = must(cu::upload(stream, std::vector<float>{1, 2, 3, 4, 5, 6}));
    const std::vector<double> scalar{0.5};
    auto pinned = must(cu::PinnedBuffer<short>::allocate(context(), 2));
    must(cu::fill(stream, pinned, short{7}));
    must(cu::save_safetensors(stream,
                              {{{"q\"\n\u00e9", cu::ElementType::f8_e4m3, {3}}, text},
                               {"m", matrix, {2, 3}},
                               {"p", pinned},
                               {"s", scalar, {}},
                               {"none", cu::DeviceSpan<int>(), {0, 2}}},
                              folder.path("out"), {{"k", "v\\"}}));
    std::string header =
        R"({"__metadata__":{"k":"v\\"},)" + entry("q\\\"\\n\u00e9", "F8_E4M3", "3", 36, 39) + "," +
        entry("m", "F32", "2, 3", 8, 32) + "," + entry("p", "I16", "2", 32, 36) + "," +
        entry("s", "F64", "", 0, 8) + "," + entry("none", "I32", "0, 2", 32, 32) + "}";
    header.resize(cu::detail::round_up(header.size(), 8), ' ');
    CHECK(folder.read("out") == safetensors_file(header, bytes_of(scalar) + text_in(matrix) +
                                                             bytes_of<short>({7, 7}) + "abc"));
}

TEST_CASE("a .npy file is written with its data aligned") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::vector<int> values{1, 2, 3};
    must(cu::save_npy(stream, {"", must(cu::upload(stream, values))}, folder.path("out")));
    std::string header = "{'descr': '<i4', 'fortran_order': False, 'shape': (3, )}";
    header.resize(128 - 10 - 1, ' ');
    CHECK(folder.read("out") == npy_file(header + "\n", bytes_of(values)));
}

TEST_CASE("tensors that end anywhere in the ring's runs are saved whole, over their own file too") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string text = noise_text(40 * mib);
    const auto buffer = on_device(stream, text);
    std::vector<cu::TensorView> views;
    std::string wanted;
    std::minstd_rand random(1);
    while (wanted.size() < 36 * mib) {
        const std::size_t size = random() % (std::size_t{2} << random() % 22);
        const std::size_t at = random() % (text.size() - size);
        views.emplace_back(std::to_string(views.size()), must(buffer.slice(at, size)));
        wanted += text.substr(at, size);
    }
    const std::string path = folder.path("out");
    must(cu::save_safetensors(stream, views, path));
    const std::string first = folder.read("out");
    CHECK(first.ends_with(wanted));
    must(cu::save_safetensors(stream, must(cu::load_tensors(stream, path)), path));
    CHECK((folder.read("out") == first));
}

TEST_CASE("what a format cannot hold is refused, and the old file stays") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string path = folder.write("out", "old");
    const std::vector<float> four(4);
    const auto refuses = [&](const std::vector<cu::TensorView>& views, const cu::Metadata& metadata,
                             const std::string& cause) {
        return fails(cu::save_safetensors(stream, views, path, metadata), Kind::invalid_argument,
                     "/out\": " + cause);
    };
    CHECK(
        refuses({{"a", four, {5}}}, {}, "the tensor \"a\" has 16 bytes, but [5] of F32 needs 20"));
    CHECK(refuses({{"a", four, {4, 1ULL << 62U, 4}}}, {},
                  "the tensor \"a\" has a shape whose size overflows"));
    CHECK(refuses({{"a", four}, {"b", four}, {"a", four}}, {}, "two tensors are named \"a\""));
    CHECK(refuses({{"__metadata__", four}}, {}, "safetensors keeps the name"));
    CHECK(refuses({{"caf\xE9", four}}, {}, R"("caf\xe9" is not UTF-8)"));
    CHECK(refuses({}, {{"k", "\xFF"}}, R"("\xff" is not UTF-8)"));
    CHECK(refuses({}, {{"k", "1"}, {"k", "2"}}, "the metadata has the key \"k\" twice"));
    CHECK(refuses({{{"a", cu::ElementType::c128, {}}, four}}, {}, "safetensors has no C128"));
    CHECK(fails(cu::save_npy(stream, {{"a", cu::ElementType::bf16, {8}}, four}, path),
                Kind::invalid_argument, ".npy has no BF16"));
    CHECK(folder.read("out") == "old");
}
