// Tensors on their way to the GPU.
#include "files.hpp"

using namespace test;

namespace {

/// A file of byte tensors named by their numbers, and what each holds.
struct ManyTensors {
    explicit ManyTensors(const std::vector<std::size_t>& sizes) {
        const std::string data =
            noise_text(std::accumulate(sizes.begin(), sizes.end(), std::size_t{0}));
        std::string header = "{";
        std::size_t at = 0;
        for (const std::size_t size : sizes) {
            header += (values.empty() ? "" : ",") + entry(std::to_string(values.size()), "U8",
                                                          std::to_string(size), at, at + size);
            values.push_back(data.substr(std::exchange(at, at + size), size));
        }
        file = safetensors_file(header + "}", data);
    }

    std::string file;
    std::vector<std::string> values;
};

/// A column-major file of an array whose row-major bytes are given.
std::string column_major(const std::string& rows, const std::vector<std::size_t>& shape,
                         std::size_t size) {
    std::string columns(rows.size(), '\0');
    std::vector<std::size_t> strides{1};
    for (const std::size_t length : shape) {
        strides.push_back(strides.back() * length);
    }
    for (std::size_t i = 0; i < rows.size() / size; ++i) {
        std::size_t place = 0;
        for (std::size_t axis = shape.size(), rest = i; axis-- > 0; rest /= shape[axis]) {
            place += rest % shape[axis] * strides[axis];
        }
        std::memcpy(&columns[place * size], &rows[i * size], size);
    }
    return columns;
}

std::string big_endian(std::string bytes, std::size_t word) {
    for (std::size_t at = 0; at < bytes.size(); at += word) {
        std::reverse(&bytes[at], &bytes[at + word]);
    }
    return bytes;
}

const std::string matrix_file =
    safetensors_file("{" + entry("m", "F32", "4,2", 1, 33) + "," + entry("flag", "BOOL", "", 0, 1) +
                         "," + entry("packed", "F4", "4,3", 33, 39) + "}",
                     "\1" + bytes_of<float>({0, 1, 2, 3, 4, 5, 6, 7}) + "abcdef");

} // namespace

TEST_CASE("tensors of any sizes arrive aligned: all, or any choice of them in any order") {
    const auto stream = new_stream();
    const Scratch folder;
    for (unsigned seed = 1; seed <= 6; ++seed) {
        CAPTURE(seed);
        std::minstd_rand random(seed);
        std::vector<std::size_t> sizes(40);
        for (std::size_t& size : sizes) {
            size = random() % (std::size_t{2} << random() % 20);
            size = random() % 4 == 0 ? size / 256 * 256 : size;
        }
        const ManyTensors many(sizes);
        const auto file = must(cu::TensorFile::open(folder.write("many", many.file)));
        std::vector<cu::TensorRequest> some;
        while (some.size() < 25) {
            some.emplace_back(std::to_string(random() % sizes.size()));
        }
        const auto all = must(file.load_all(stream));
        const auto chosen = must(file.load(stream, some));
        REQUIRE((all.size() == sizes.size() && chosen.size() == some.size()));
        for (std::size_t i = 0; i < some.size(); ++i) {
            CHECK(chosen[i].info().name == some[i].name);
        }
        for (const cu::Tensors& tensors : {all, chosen}) {
            for (const cu::Tensor& tensor : tensors) {
                CHECK((text_in(tensor.bytes()) == many.values.at(std::stoul(tensor.info().name))));
                CHECK(tensor.bytes().native() % 256 == 0);
            }
        }
    }
}

TEST_CASE("typed access checks the element type") {
    const Scratch folder;
    const auto tensors = must(cu::load_tensors(new_stream(), folder.write("m", matrix_file)));
    const auto matrix = must(tensors.find("m"));
    CHECK(contents(must(matrix.as<const float>())) == std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7});
    CHECK(fails(matrix.as<int>(), Kind::invalid_argument,
                "view the tensor \"m\" as I32: its elements are F32"));
    CHECK(fails(must(tensors.find("flag")).as<std::uint8_t>(), Kind::invalid_argument, "BOOL"));
    CHECK(fails(tensors.find("n"), Kind::invalid_argument, "\"n\""));
}

TEST_CASE("a range of rows is loaded by itself") {
    const auto stream = new_stream();
    const Scratch folder;
    const auto file = must(cu::TensorFile::open(folder.write("m", matrix_file)));
    const auto parts = must(file.load(stream, {{"m", cu::Rows{1, 2}},
                                               {"m", cu::Rows{2, 2}},
                                               {"m", cu::Rows{4, 0}},
                                               {"packed", cu::Rows{2, 2}}}));
    CHECK(parts[0].info().shape == std::vector<std::size_t>{2, 2});
    CHECK(contents(must(parts[0].as<float>())) == std::vector<float>{2, 3, 4, 5});
    CHECK(contents(must(parts[1].as<float>())) == std::vector<float>{4, 5, 6, 7});
    CHECK(parts[2].bytes().empty());
    CHECK(text_in(parts[3].bytes()) == "def");

    const auto refuses = [&](const cu::TensorRequest& request, const char* cause) {
        return fails(file.load(stream, {"flag", request}), Kind::invalid_argument, cause);
    };
    CHECK(refuses({"m", cu::Rows{3, 2}},
                  "2 rows from row 3 were asked of \"m\", whose shape is [4, 2]"));
    CHECK(refuses({"m", cu::Rows{2, SIZE_MAX}}, "whose shape is"));
    CHECK(refuses({"flag", cu::Rows{0, 1}}, "whose shape is []"));
    CHECK(refuses({"packed", cu::Rows{1, 2}}, "not whole bytes"));
    CHECK(must(file.load(stream, {{"m", {3, 1}}}))[0].bytes().size() == 8);
    CHECK(must(file.load(stream, std::vector<std::string>{"m", "flag"}))[1].info().name == "flag");
    CHECK(refuses("absent", "no tensor named \"absent\""));
}

TEST_CASE("a big-endian array gives the right values") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string values = noise_text(mib + 48);
    for (const auto& [code, size, word] :
         std::vector<std::tuple<std::string, std::size_t, std::size_t>>{{"u1", 1, 1},
                                                                        {"f2", 2, 2},
                                                                        {"i4", 4, 4},
                                                                        {"f8", 8, 8},
                                                                        {"c8", 8, 4},
                                                                        {"c16", 16, 8}}) {
        CAPTURE(code);
        const std::size_t count = values.size() / size;
        const auto file = must(cu::TensorFile::open(
            folder.write("a", npy_file(npy_dict(">" + code, std::to_string(count) + ","),
                                       big_endian(values, word)))));
        const auto parts = must(
            file.load(stream, {"array", {"array", cu::Rows{1, 2}}, {"array", cu::Rows{3, 2}}}));
        CHECK((text_in(parts[0].bytes()) == values));
        CHECK(text_in(parts[2].bytes()) == values.substr(3 * size, 2 * size));
    }
}

TEST_CASE("a column-major array arrives row-major, whole or by rows") {
    NEEDS_BUILT_IN_KERNELS();
    const auto stream = new_stream();
    const Scratch folder;
    struct Case {
        std::string descr;
        std::size_t size;
        std::vector<std::size_t> shape;
    };
    // The last is longer than what is transposed at a time.
    for (const auto& [descr, size, shape] : std::vector<Case>{{"|u1", 1, {7, 5}},
                                                              {">i2", 2, {3, 1, 4, 5}},
                                                              {"<f4", 4, {300, 2, 101}},
                                                              {">f8", 8, {4, 3, 2, 3, 2}},
                                                              {"<c16", 16, {1031, 1021}}}) {
        CAPTURE(descr);
        const std::string values = noise_text(cu::TensorInfo{"", {}, shape}.size() * size);
        const std::string stored =
            big_endian(column_major(values, shape, size), descr[0] == '>' ? size : 1);
        const std::string lengths = cu::detail::format_shape(shape);
        const auto file = must(cu::TensorFile::open(folder.write(
            "a", npy_file(npy_dict(descr, lengths.substr(1, lengths.size() - 2), true), stored))));
        const auto parts = must(file.load(stream, {"array", {"array", cu::Rows{1, 2}}}));
        CHECK(parts[0].info().shape == shape);
        CHECK((text_in(parts[0].bytes()) == values));
        const std::size_t row = values.size() / shape[0];
        CHECK((text_in(parts[1].bytes()) == values.substr(row, 2 * row)));
    }
}

TEST_CASE("tensors come through a pipe, once") {
    const auto stream = new_stream();
    const ManyTensors many({5, 3 * mib, 100, 0, 70'000});
    const FedPipe pipe(many.file);
    const auto file = must(cu::TensorFile::open(pipe.path()));
    const auto some = must(file.load(stream, {"4", "1"}));
    CHECK((text_in(some[0].bytes()) == many.values[4]));
    CHECK((text_in(some[1].bytes()) == many.values[1]));
    CHECK(fails(file.load(stream, {"0"}), Kind::io, "a pipe is read only once"));
    CHECK(fails(cu::load_tensors(stream, FedPipe(many.file.substr(0, mib)).path()), Kind::io,
                "it ends at byte 1048576"));
    CHECK(fails(cu::TensorFile::open(FedPipe(many.file.substr(0, 20)).path()), Kind::io,
                "it ends at byte 20"));
}

TEST_CASE("a file that is replaced stays as it was opened, and one that is changed is an error") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string path = folder.write("m", matrix_file);
    const auto replaced = must(cu::TensorFile::open(path));
    must(cu::write_file(stream, std::string("other"), path));
    CHECK(text_in(must(replaced.load(stream, {"packed"}))[0].bytes()) == "abcdef");

    const auto changed = must(cu::TensorFile::open(folder.write("m", matrix_file)));
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) +
                                               std::chrono::seconds(1));
    CHECK(fails(changed.load_all(stream), Kind::io,
                "/m\": it has changed since its header was read"));
    std::filesystem::resize_file(path, 50);
    CHECK(fails(changed.load_all(stream), Kind::io, "/m\": it is cut short: it ends at byte 50"));
}

TEST_CASE("a tensor keeps its load's memory, and a failed load keeps none") {
    const auto stream = new_stream();
    const Scratch folder;
    const auto pool = must(cu::Allocator::pool(context()));
    const ManyTensors many({mib, 3 * mib});
    const std::string path = folder.write("many", many.file);
    std::optional kept = must(cu::load_tensors(stream, path, {.allocator = pool}))[1];
    CHECK((text_in(kept->bytes()) == many.values[1]));
    CHECK(pool.usage().live >= 4 * mib);
    const auto span = kept->bytes();
    kept.reset();
    CHECK(fails(cu::download(stream, span), Kind::expired));

    const auto stop = [](std::size_t, std::size_t) { throw std::runtime_error("cancelled"); };
    CHECK(fails(cu::load_tensors(stream, path, {pool, stop}), Kind::other, "cancelled"));
    const OutsideCapture capture(stream);
    CHECK(fails(cu::load_tensors(stream, path, {.allocator = pool}), Kind::capture));
    capture.end_and_run();
    CHECK(pool.usage().live == 0);
    must(pool.trim());
    pool.set_limit(2 * mib);
    CHECK(fails(cu::load_tensors(stream, path, {.allocator = pool}), Kind::out_of_memory,
                "/many\": allocate 4 MiB"));
}

TEST_CASE("progress is reported on the way, and reaches the total") {
    const Scratch folder;
    const std::size_t size = 256 * mib + 512;
    const std::string header =
        safetensors_file("{" + entry("t", "U8", std::to_string(size), 0, size) + "}");
    const std::string path = folder.write("sparse", header);
    std::filesystem::resize_file(path, header.size() + size - 3);
    const int file = open(path.c_str(), O_WRONLY | O_APPEND);
    CHECK(write(file, "end", 3) == 3);
    close(file);
    std::vector<std::pair<std::size_t, std::size_t>> heard;
    const auto hear = [&](std::size_t done, std::size_t total) { heard.emplace_back(done, total); };
    const auto tensors = must(cu::load_tensors(new_stream(), path, {.on_progress = hear}));
    CHECK(heard == decltype(heard){{256 * mib, size}, {size, size}});
    CHECK(text_in(must(tensors[0].bytes().slice(size - 4))) == std::string("\0end", 4));
}

TEST_CASE("100,000 tensors are loaded in a few driver calls, found, and saved again") {
    const auto stream = new_stream();
    const Scratch folder;
    const ManyTensors many(std::vector<std::size_t>(100'000, 3));
    const auto file = must(cu::TensorFile::open(folder.write("many", many.file)));
    cu::Tensors tensors;
    const auto load = [&] { tensors = must(file.load_all(stream)); };
    if (ferrocu_sim() != nullptr) {
        CHECK(calls_in("cuMemcpyHtoDAsync", load) <= 100);
    } else {
        load();
    }
    CHECK(std::ranges::all_of(file.tensors(), [&](const cu::TensorInfo& info) {
        return tensors.find(info.name).value().info() == info;
    }));
    must(cu::save_safetensors(stream, tensors.views(), folder.path("again")));
    CHECK(folder.read("again").ends_with(many.file.substr(many.file.size() - 300'000)));
}
