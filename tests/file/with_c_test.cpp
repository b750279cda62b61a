// Files through ferrocu.h.
#include "files.hpp"

using namespace test;

namespace {

bool says(ferrocu_status status, ferrocu_status wanted, const std::string& words) {
    INFO(ferrocu_last_error());
    CHECK(std::string(ferrocu_last_error()).find(words) != std::string::npos);
    return status == wanted;
}

std::string text_at(void* device, std::size_t bytes) {
    return text_in(must(cu::DeviceSpan<char>::untracked(static_cast<char*>(device), bytes)));
}

} // namespace

TEST_CASE("C reads, loads and writes bytes") {
    const auto stream = new_stream();
    const Scratch folder;
    for (const std::size_t size : {std::size_t{9}, 17 * mib}) {
        const std::string text = noise_text(size);
        const std::string path = folder.write("in", text);
        void* device = nullptr;
        std::size_t bytes = 0;
        REQUIRE(ferrocu_load_file(stream.native(), path.c_str(), &device, &bytes) == FERROCU_OK);
        CHECK(bytes == size);
        CHECK(ferrocu_read_file(stream.native(), path.c_str(), 5, device, 2) == FERROCU_OK);
        CHECK(ferrocu_write_file(nullptr, device, size, path.c_str()) == FERROCU_OK);
        CHECK((folder.read("in") == text.substr(5, 2) + text.substr(2)));
        CHECK(says(ferrocu_read_file(nullptr, path.c_str(), 1, device, size), FERROCU_IO,
                   "cut short"));
        CHECK(says(ferrocu_write_file(nullptr, device, size + 1, path.c_str()),
                   FERROCU_INVALID_ARGUMENT, "its buffer ends"));
        CHECK(ferrocu_free(stream.native(), device) == FERROCU_OK);
    }
    std::array<char, 3> host{};
    CHECK(ferrocu_read_file(nullptr, folder.write("in", "abcd").c_str(), 1, host.data(), 3) ==
          FERROCU_OK);
    CHECK(host == std::array{'b', 'c', 'd'});
    CHECK(ferrocu_write_file(nullptr, nullptr, 0, folder.path("in").c_str()) == FERROCU_OK);
    void* none = &host;
    std::size_t bytes = 1;
    CHECK(ferrocu_load_file(nullptr, folder.path("in").c_str(), &none, &bytes) == FERROCU_OK);
    CHECK((none == nullptr && bytes == 0));
}

TEST_CASE("C saves tensors, lists them, and loads all or some") {
    const Scratch folder;
    const std::string path = folder.path("out");
    const std::array<std::size_t, 3> shape{3, 2, 0};
    const std::array<ferrocu_tensor, 3> saved{{{"m", FERROCU_U8, 2, shape.data(), 6, "abcdef"},
                                               {"none", FERROCU_F4, 3, shape.data(), 0, nullptr},
                                               {"s", FERROCU_BF16, 0, nullptr, 2, "xy"}}};
    const ferrocu_metadata note{"k", "v"};
    REQUIRE(ferrocu_save_safetensors(nullptr, saved.data(), 3, &note, 1, path.c_str()) ==
            FERROCU_OK);

    ferrocu_tensor_file* file = nullptr;
    const ferrocu_tensor* tensors = nullptr;
    const ferrocu_tensor* found = nullptr;
    const ferrocu_metadata* metadata = nullptr;
    std::size_t count = 0;
    REQUIRE(ferrocu_tensor_file_open(path.c_str(), &file) == FERROCU_OK);
    REQUIRE(
        (ferrocu_tensor_file_get_metadata(file, &metadata, &count) == FERROCU_OK && count == 1));
    CHECK(std::string(metadata->key) + metadata->value == "kv");
    REQUIRE((ferrocu_tensor_file_list(file, &tensors, &count) == FERROCU_OK && count == 3));
    CHECK((tensors[0].rank == 2 && tensors[0].shape[1] == 2 && tensors[0].bytes == 6));
    CHECK((ferrocu_tensor_file_find(file, "s", &found) == FERROCU_OK && found == &tensors[2]));
    CHECK(ferrocu_element_type_name(found->type) == std::string("BF16"));

    std::array<void*, 3> pointers{};
    void* all = nullptr;
    REQUIRE(ferrocu_tensor_file_load(nullptr, file, nullptr, 3, pointers.data(), &all) ==
            FERROCU_OK);
    CHECK(text_at(pointers[0], 6) + text_at(pointers[2], 2) == "abcdefxy");
    CHECK(pointers[1] == nullptr);

    const ferrocu_rows rows{1, 2};
    const ferrocu_tensor_request request{"m", &rows};
    void* some = nullptr;
    REQUIRE(ferrocu_tensor_file_load(nullptr, file, &request, 1, pointers.data(), &some) ==
            FERROCU_OK);
    CHECK(says(ferrocu_tensor_file_load(nullptr, file, nullptr, 2, pointers.data(), &some),
               FERROCU_INVALID_ARGUMENT, "the file has 3"));
    CHECK(says(ferrocu_tensor_file_find(file, "t", &found), FERROCU_INVALID_ARGUMENT, "\"t\""));
    ferrocu_tensor_file_close(file);

    const ferrocu_tensor part{nullptr, FERROCU_I16, 1, &shape[1], 4, pointers[0]};
    CHECK(ferrocu_save_npy(nullptr, &part, path.c_str()) == FERROCU_OK);
    CHECK(folder.read("out").ends_with("\ncdef"));
    CHECK((ferrocu_free(nullptr, all) == FERROCU_OK && ferrocu_free(nullptr, some) == FERROCU_OK));
}

TEST_CASE("C's element types are those of C++, and nothing else is one") {
#define NAMED(type) std::pair<int, std::string>(FERROCU_##type, #type)
    for (const auto& [type, name] :
         {NAMED(BOOL),    NAMED(U8),          NAMED(U16),     NAMED(U32),     NAMED(U64),
          NAMED(I8),      NAMED(I16),         NAMED(I32),     NAMED(I64),     NAMED(F16),
          NAMED(BF16),    NAMED(F32),         NAMED(F64),     NAMED(C64),     NAMED(C128),
          NAMED(F4),      NAMED(F6_E2M3),     NAMED(F6_E3M2), NAMED(F8_E4M3), NAMED(F8_E4M3FNUZ),
          NAMED(F8_E5M2), NAMED(F8_E5M2FNUZ), NAMED(F8_E8M0)}) {
        CHECK(ferrocu_element_type_name(type) == name);
    }
    const Scratch folder;
    for (const int type : {-1, 23, 257}) {
        CHECK(ferrocu_element_type_name(type) == std::string("unknown"));
        ferrocu_tensor tensor{"t", FERROCU_U8, 0, nullptr, 1, "x"};
        std::memcpy(&tensor.type, &type, sizeof type);
        CHECK(says(ferrocu_save_npy(nullptr, &tensor, folder.path("out").c_str()),
                   FERROCU_INVALID_ARGUMENT, "no known element type"));
    }
}

TEST_CASE("C refuses NULL, and a name that it would cut") {
    const Scratch folder;
    const std::string path =
        folder.write("in", safetensors_file("{" + entry("a\\u0000b", "U8", "0", 0, 0) + "}"));
    ferrocu_tensor_file* file = nullptr;
    CHECK(says(ferrocu_tensor_file_open(path.c_str(), &file), FERROCU_IO, "zero byte"));
    void* pointer = nullptr;
    const ferrocu_tensor shapeless{"t", FERROCU_U8, 1, nullptr, 1, "x"};
    for (const ferrocu_status status :
         {ferrocu_read_file(nullptr, nullptr, 0, &pointer, 1),
          ferrocu_read_file(nullptr, path.c_str(), 0, nullptr, 1),
          ferrocu_load_file(nullptr, path.c_str(), &pointer, nullptr),
          ferrocu_write_file(nullptr, "x", 1, nullptr), ferrocu_tensor_file_open(nullptr, &file),
          ferrocu_tensor_file_list(nullptr, nullptr, nullptr),
          ferrocu_tensor_file_load(nullptr, nullptr, nullptr, 0, nullptr, &pointer),
          ferrocu_save_safetensors(nullptr, nullptr, 1, nullptr, 0, path.c_str()),
          ferrocu_save_npy(nullptr, &shapeless, path.c_str())}) {
        CHECK(status == FERROCU_INVALID_ARGUMENT);
    }
    CHECK((file == nullptr && pointer == nullptr));
    ferrocu_tensor_file_close(nullptr);
}
