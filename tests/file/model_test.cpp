// Sharded models: their indexes and their folders.
#include "files.hpp"

using namespace test;

namespace {

constexpr const char* index_name = "model.safetensors.index.json";

/// A file in which each tensor is one byte: its name in capitals.
std::string shard_of(const std::string& names) {
    std::string header = R"({"__metadata__":{"format":"pt"})";
    std::string data;
    for (const char name : names) {
        header += "," + entry({name}, "U8", "1", data.size(), data.size() + 1);
        data += static_cast<char>(name - 'a' + 'A');
    }
    return safetensors_file(header + "}", data);
}

std::string index_of(const std::string& items) {
    return R"({"weight_map": {)" + items + "}}";
}

/// Each tensor's name and its byte.
std::string loaded_from(const cu::TensorFile& file) {
    std::string all;
    for (const cu::Tensor& tensor : must(file.load_all(new_stream()))) {
        all += tensor.info().name + text_in(tensor.bytes());
    }
    return all;
}

std::string loaded_from(const std::string& path) {
    return loaded_from(must(cu::TensorFile::open(path)));
}

struct TwoShards : Scratch {
    TwoShards() {
        write("one", shard_of("ab"));
        write("two", shard_of("c"));
    }

    [[nodiscard]] bool refuses(const std::string& index, const std::string& cause) const {
        write(index_name, index);
        return fails(cu::TensorFile::open(path()), Kind::io, cause);
    }
};

} // namespace

TEST_CASE("a model opens by its index or its folder, however the index was saved") {
    const TwoShards folder;
    const std::string items = R"("c": "two", "a": "one", "b": "./one")";
    for (const std::string& index :
         {index_of(items), "\xEF\xBB\xBF" + index_of(items),
          std::string(20, '\n') + index_of(items) + "\r\n",
          "\xEF\xBB\xBF{\r\n\t\"weight_map\"\t:\r\n\t{\r\n" + items + "\r\n\t}\r\n}\r\n"}) {
        CHECK(loaded_from(folder.write(index_name, index)) == "aAbBcC");
    }
    CHECK(loaded_from(folder.path()) == "aAbBcC");
    CHECK(loaded_from(folder.path(".")) == "aAbBcC");
}

TEST_CASE("a model has its index's metadata, and then its shards'") {
    const TwoShards folder;
    folder.write(index_name,
                 R"({"metadata": {"total_size": 3, "mean": 0.50, "tied": true, "by": "x",
        "deep": {"a": 1}}, "weight_map": {"a": "one", "c": "two"}, "other": [1]})");
    CHECK(must(cu::TensorFile::open(folder.path())).metadata() == cu::Metadata{{"total_size", "3"},
                                                                               {"mean", "0.50"},
                                                                               {"tied", "true"},
                                                                               {"by", "x"},
                                                                               {"format", "pt"}});
}

TEST_CASE("shards and the index may be links, as in a download cache") {
    const Scratch folder;
    folder.write("blobs/1", shard_of("a"));
    folder.write("blobs/2", index_of(R"("a": "parts/one")"));
    std::filesystem::create_symlink("../../blobs/1", folder.path("model/parts/one"));
    std::filesystem::create_symlink("../blobs/2", folder.path("model/") + index_name);
    CHECK(loaded_from(folder.path("model")) == "aA");
    std::filesystem::remove(folder.path("blobs/1"));
    CHECK(fails(cu::TensorFile::open(folder.path("model")), Kind::io,
                "/one\": it is a link to the missing file"));
}

TEST_CASE("a shard's name cannot lead outside the folder") {
    const Scratch folder;
    const std::string outside = folder.write("outside", shard_of("a"));
    for (const std::string& name :
         {std::string("../outside"), std::string("x/../../outside"), outside}) {
        const auto index = folder.write("model/index", index_of(R"("a": ")" + name + '"'));
        CHECK(fails(cu::TensorFile::open(index), Kind::io,
                    name + "\" is outside the model's folder"));
    }
    for (const std::string name : {"", ".", "one\\u0000"}) {
        CHECK(TwoShards().refuses(index_of(R"("a": ")" + name + '"'), "is not a file name"));
    }
}

TEST_CASE("a shard that is missing or wrong is named") {
    const TwoShards folder;
    CHECK(folder.refuses(index_of(R"("a": "one", "d": "three")"), "/three\": No such file"));
    CHECK(folder.refuses(index_of(R"("a": "two")"), "/two\": it lacks the tensor \"a\""));
    folder.write("three", "version https://git-lfs.example/spec/v1\n");
    CHECK(folder.refuses(index_of(R"("d": "three")"), "/three\": it is a Git LFS pointer"));
    CHECK(folder.refuses(index_of(R"("d": "model.safetensors.index.json")"),
                         "not a safetensors file"));
    REQUIRE(mkfifo(folder.path("pipe").c_str(), 0600) == 0);
    CHECK(folder.refuses(index_of(R"("d": "pipe")"), "/pipe\": it is not a regular file"));
}

TEST_CASE("an index that is wrong is named") {
    const TwoShards folder;
    CHECK(
        folder.refuses(index_of(R"("a": 1)"), "index.json\": the shard of \"a\" is not a string"));
    CHECK(folder.refuses(index_of(R"("a": "one", "a": "two")"), R"(in both "one" and "two")"));
    CHECK(
        folder.refuses(R"({"weight_map": {"a": "on)", "index.json\": the index is not valid JSON"));
    CHECK(fails(cu::TensorFile::open(FedPipe(index_of(R"("a": "one")")).path()), Kind::io,
                "its own path"));
    CHECK(folder.refuses(R"({"weight_map": ["one"]})", "no weight_map"));
    CHECK(folder.refuses(std::string("\xFF\xFE{\0\"\0w\0e\0i\0", 12), "must be saved as UTF-8"));
}

TEST_CASE("the index decides between shards, and what it leaves out is kept") {
    const TwoShards folder;
    folder.write("two", safetensors_file("{" + entry("b", "U8", "1", 0, 1) + "," +
                                             entry("c", "U8", "1", 1, 2) + "}",
                                         "?C"));
    CHECK(loaded_from(folder.write(index_name, index_of(R"("b": "one", "c": "two")"))) == "aAbBcC");
    CHECK(folder.refuses(index_of(R"("a": "one", "c": "two")"), "another shard has \"b\" too"));
}

TEST_CASE("a folder with no index needs one file that is the whole model") {
    const auto open_folder_of = [](const std::vector<std::string>& names) {
        const Scratch folder;
        for (const std::string& name : names) {
            folder.write(name, shard_of(name.substr(0, 1) == "m" ? "m" : "o"));
        }
        return cu::TensorFile::open(folder.path());
    };
    CHECK(loaded_from(must(open_folder_of({"a.safetensors", "._a.safetensors", "a.bin"}))) == "oO");
    CHECK(loaded_from(must(open_folder_of({"a.safetensors", "model.safetensors"}))) == "mM");
    CHECK(loaded_from(must(open_folder_of({"model-00001-of-00001.safetensors"}))) == "mM");
    CHECK(fails(open_folder_of({"a.safetensors", "b.safetensors"}), Kind::io,
                "name the one to open"));
    CHECK(fails(open_folder_of({"model-00001-of-00002.safetensors"}), Kind::io, "but no index"));
    CHECK(fails(open_folder_of({"pytorch_model.bin"}), Kind::io, "no .safetensors file; convert"));
    CHECK(fails(open_folder_of({"snapshots/1/model.safetensors"}), Kind::io, "in its snapshots/"));
}

TEST_CASE("shards need no descriptors, and are found from any working folder, unless they change") {
    IN_NEW_PROCESS();
    const Scratch folder;
    std::string items;
    for (int i = 0; i < 300; ++i) {
        const std::string name = std::to_string(i);
        folder.write(name, safetensors_file("{" + entry(name, "U8", "1", 0, 1) + "}", "x"));
        items += cu::detail::concat(i == 0 ? "\"" : ",\"", name, "\": \"", name, "\"");
    }
    folder.write(index_name, index_of(items));
    const auto stream = new_stream();
    const rlimit few{200, 200};
    REQUIRE((setrlimit(RLIMIT_NOFILE, &few) == 0 && chdir(folder.path().c_str()) == 0));
    const auto file = must(cu::TensorFile::open(index_name));
    REQUIRE(chdir("/") == 0);
    CHECK(must(file.load_all(stream)).size() == 300);

    must(cu::write_file(stream, folder.read("8"), folder.path("7")));
    CHECK(fails(file.load_all(stream), Kind::io, "/7\": it has changed"));
    CHECK(text_in(must(file.load(stream, {"8"}))[0].bytes()) == "x");
}
