// What is read from headers, and what is refused. None of it needs a GPU.
#include "files.hpp"

using namespace test;

namespace {

using Shape = std::vector<std::size_t>;
using Type = cu::ElementType;

cu::TensorFile opened(const std::string& bytes, const std::string& name = "given") {
    const Scratch folder;
    return must(cu::TensorFile::open(folder.write(name, bytes)));
}

bool is_refused_header(const std::string& items, std::size_t data, const std::string& cause) {
    return is_refused(safetensors_file("{" + items + "}", std::string(data, 'x')), cause);
}

} // namespace

static_assert(
    cu::element_type_of<bool> == Type::boolean && cu::element_type_of<double> == Type::f64 &&
    cu::element_type_of<std::uint8_t> == Type::u8 && cu::element_type_of<short> == Type::i16 &&
    cu::element_type_of<unsigned> == Type::u32 && cu::element_type_of<long long> == Type::i64 &&
    cu::element_type_of<std::complex<float>> == Type::c64 && !cu::TensorElement<std::byte>);

TEST_CASE("a file is listed with no driver") {
    IN_NEW_PROCESS("FERROCU_DRIVER=/nowhere/libcuda.so.1");
    const auto file = opened(safetensors_file("{" + entry("z\\u00e9\\n", "BF16", "2,3", 8, 20) +
                                                  R"(,"__metadata__":{"b":"1","a":"\""},)" +
                                                  entry("scalar", "F64", "", 0, 8) + "," +
                                                  entry("none", "F6_E2M3", "4,0", 20, 20) + "," +
                                                  entry("packed", "F4", "6", 20, 23) + "}",
                                              std::string(23, 'x')));
    CHECK(file.tensors() == std::vector<cu::TensorInfo>{{"z\u00e9\n", Type::bf16, {2, 3}},
                                                        {"scalar", Type::f64, {}},
                                                        {"none", Type::f6_e2m3, {4, 0}},
                                                        {"packed", Type::f4, {6}}});
    CHECK(file.metadata() == cu::Metadata{{"b", "1"}, {"a", "\""}});
    CHECK(must(file.find("scalar")).size() == 1);
    CHECK(must(file.find("packed")).size_bytes() == 3);
    CHECK(fails(file.find("scale"), Kind::invalid_argument,
                "given\": it has no tensor named \"scale\""));
}

TEST_CASE("every type of safetensors has its name and its size") {
    const std::vector<std::pair<std::string, unsigned>> types{
        {"BOOL", 8},        {"U8", 8},         {"U16", 16},    {"U32", 32},    {"U64", 64},
        {"I8", 8},          {"I16", 16},       {"I32", 32},    {"I64", 64},    {"F16", 16},
        {"BF16", 16},       {"F32", 32},       {"F64", 64},    {"C64", 64},    {"F4", 4},
        {"F6_E2M3", 6},     {"F6_E3M2", 6},    {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8},
        {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}};
    for (const auto& [name, bits] : types) {
        const auto file = opened(
            safetensors_file("{" + entry("t", name, "8", 0, bits) + "}", std::string(bits, 'x')));
        CHECK(cu::name_of(file.tensors().at(0).type) == name);
        CHECK(cu::bits_of(file.tensors().at(0).type) == bits);
    }
}

TEST_CASE("a header may have spaces, any order, other fields and null metadata") {
    const auto file =
        opened(safetensors_file("\r\n { \"__metadata__\": null, \"t\" : {\"data_offsets\": [0, 2], "
                                "\"more\": {\"shape\": [-1]},\n"
                                "\t\"shape\": [2], \"dtype\": \"U8\"} }   ",
                                "ab"));
    CHECK(file.tensors() == std::vector<cu::TensorInfo>{{"t", Type::u8, {2}}});
    CHECK(opened(safetensors_file("{}")).tensors().empty());
}

TEST_CASE("the format is told by the content, whatever the name or the header's length") {
    CHECK(opened(npy_file(npy_dict("|u1", "1,"), "x"), "a.safetensors").tensors().at(0).name ==
          "array");
    // These lengths begin as JSON, a pickle, a zip archive, gzip and HTML do.
    for (const std::size_t length : {0x7BU, 0x0280U, 0x4B50U, 0x8B1FU, 0x3CU}) {
        std::string header = "{" + entry("t", "U8", "1", 0, 1) + "}";
        header.resize(length, ' ');
        CHECK(opened(safetensors_file(header, "x"), "a.npy").tensors().at(0).name == "t");
    }
}

TEST_CASE("a download that is cut anywhere says so") {
    for (const std::string& whole :
         {safetensors_file("{" + entry("t", "I16", "3", 0, 6) + "}", "abcdef"),
          npy_file(npy_dict("<i2", "3,"), "abcdef", 2)}) {
        for (std::size_t size = 1; size < whole.size(); ++size) {
            CHECK(is_refused(whole.substr(0, size),
                             "it is cut short: it ends at byte " + std::to_string(size)));
        }
    }
    CHECK(is_refused("", "it is empty"));
    CHECK(is_refused(std::string(4096, '\0'), "unfinished download"));
}

TEST_CASE("what is not a tensor file is called by its name") {
    const auto zip = [](const std::string& first) {
        return "PK\3\4" + std::string(22, '\0') + static_cast<char>(first.size()) +
               std::string(3, '\0') + first + "data";
    };
    const std::string pointer =
        "version https://git-lfs.example/spec/v1\noid sha256:4d7a\nsize 12345\n";
    CHECK(is_refused(pointer, "Git LFS pointer"));
    CHECK(is_refused("\xEF\xBB\xBF" + pointer, "Git LFS pointer"));
    CHECK(is_refused("\x80\x04\x95\x05" + std::string(7, '\0') + "K\x01.", "it is a pickle"));
    CHECK(is_refused(zip("arr_0.npy"), ".npz archive"));
    CHECK(is_refused(zip("model/data.pkl"), "PyTorch checkpoint"));
    CHECK(is_refused(zip("readme.txt"), "zip archive"));
    CHECK(is_refused("\n<!DOCTYPE html><title>404</title>", "HTML"));
    CHECK(is_refused("GGUF\3" + std::string(20, '\0'), "GGUF"));
    CHECK(is_refused(R"({"hidden_size": 4096})", "no weight_map"));
    CHECK(is_refused("\033[2Jsome other text", R"(it starts with "\x1b[2Jsome other text")"));
}

TEST_CASE("ranges must tile the data") {
    const std::string a = entry("a", "U8", "4", 0, 4);
    CHECK(is_refused_header(a + "," + entry("b", "U8", "4", 2, 6), 6, R"("a" and "b" overlap)"));
    CHECK(is_refused_header(a + "," + entry("b", "U8", "4", 0, 4), 4, R"("a" and "b" overlap)"));
    CHECK(
        is_refused_header(a + "," + entry("b", "U8", "4", 7, 11), 11, R"(the 3 bytes before "b")"));
    CHECK(is_refused_header(a, 6, "its last tensor ends at byte 65, but it goes on to 67"));
    CHECK(is_refused_header(entry("a", "U8", "4", 4, 0), 4, "not a start and an end"));
    CHECK(is_refused_header(entry("a", "F32", "4", 0, 4), 4,
                            "has 4 bytes, but its shape and dtype need 16"));
    CHECK(is_refused_header(entry("a", "F4", "3", 0, 2), 2, "not whole bytes"));
}

TEST_CASE("numbers that overflow are refused, and do not wrap") {
    CHECK(is_refused_header(entry("a", "U8", "4294967296,4294967296", 0, 0), 0, "size overflows"));
    CHECK(is_refused_header(entry("a", "U64", "2305843009213693953", 0, 8), 8, "size overflows"));
    CHECK(is_refused_header(entry("a", "U8", "4", SIZE_MAX - 4, SIZE_MAX), 4, "that overflow"));
    for (const char* length : {"18446744073709551616", "-1", "1.0", "\"1\"", "[1]"}) {
        CHECK(is_refused_header(entry("a", "U8", length, 0, 1), 1,
                                "negative, overflows or is no whole"));
    }
    CHECK(is_refused(npy_file(npy_dict("<f8", "4294967296, 4294967296")), "size overflows"));
    CHECK(is_refused(npy_file(npy_dict("<f8", "99999999999999999999,")), "overflows"));
}

TEST_CASE("a header that is not as the format says is refused, with the cause") {
    const std::string a = entry("a", "U8", "0", 0, 0);
    const std::vector<std::pair<std::string, std::string>> cases{
        {a + "," + a, "two tensors named \"a\""},
        {entry("a", "F128", "0", 0, 0), "unknown dtype \"F128\""},
        {R"("a":1)", "\"a\" is not a JSON object"},
        {R"("a":{"dtype":"U8","shape":[0]})", "has no data_offsets"},
        {R"("a":{"dtype":"U8","dtype":"I8"})", "its dtype twice"},
        {R"("a":{"shape":3})", "shape that is not a list"},
        {R"("__metadata__":{"k":1})", "\"k\" in its metadata is not a string"},
        {R"("__metadata__":{"k":"1","k":"2"})", "the key \"k\" twice"},
        {R"("__metadata__":[])", "not one JSON object"},
        {a + ",", "not valid JSON at byte " + std::to_string(10 + a.size())},
        {"\"\xFF\":{}", "UTF-8"},
        {std::string("}\0{", 3), "at byte 10: that byte is zero"},
    };
    for (const auto& [items, cause] : cases) {
        CHECK(is_refused_header(items, 0, cause));
    }
    CHECK(is_refused(safetensors_file(" []"), "not a JSON object"));
}

TEST_CASE("the limits on size, depth and axes are stated, and hold exactly") {
    CHECK(is_refused(bytes_of<std::uint64_t>({100'000'001}) + "{}", "the limit is 100000000"));
    CHECK(is_refused(npy_file(std::string(64 * kib + 1, ' '), "", 2), "the limit is 65536"));
    const auto nested = [](std::size_t depth) {
        return safetensors_file(R"({"a":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":)" +
                                std::string(depth - 2, '[') + std::string(depth - 2, ']') + "}}");
    };
    CHECK(opened(nested(32)).tensors().size() == 1);
    CHECK(is_refused(nested(33), "deeper than the limit of 32"));
    CHECK(is_refused(nested(1'000'000), "deeper than the limit of 32"));

    std::string ones = "1";
    while (ones.size() < 2 * 64 - 1) {
        ones += ",1";
    }
    CHECK(opened(npy_file(npy_dict("|u1", ones), "x")).tensors().at(0).shape == Shape(64, 1));
    CHECK(is_refused(npy_file(npy_dict("|u1", ones + ",1"), "x"), "the limit of 64"));
    CHECK(is_refused_header(entry("a", "U8", ones + ",1", 0, 1), 1, "the limit of 64"));

    const Scratch folder;
    std::filesystem::resize_file(folder.write("index", R"({"weight_map": {)"), 100'000'001);
    CHECK(fails(cu::TensorFile::open(folder.path("index")), Kind::io, "the limit of 100000000"));
}

TEST_CASE("a .npy header is read as any version and any writer has it") {
    const std::vector<cu::TensorInfo> wanted{{"array", Type::i16, {2, 1}}};
    for (const char* header :
         {"{'descr':'<i2','fortran_order':False,'shape':(2,1)}",
          R"( { "shape" : ( 2 , 1 , ) , "fortran_order": True, "descr": "=i2" }  )",
          "{u'descr': u'i2', 'fortran_order': False, 'shape': (2L, 1L), }\r\n"}) {
        for (const char major : {'\1', '\2', '\3'}) {
            CHECK(opened(npy_file(header, "abcd, and another array", major)).tensors() == wanted);
        }
    }
    CHECK(
        opened(npy_file(npy_dict("<c16", ""), std::string(16, 'x'))).tensors().at(0).shape.empty());
}

TEST_CASE("a .npy file that holds no plain numbers is refused, with the cause") {
    CHECK(is_refused(npy_file(npy_dict("<V2", "1,")), "save bfloat16 and float8 as safetensors"));
    CHECK(is_refused(npy_file(npy_dict("|O", "1,")), "pickle"));
    CHECK(is_refused(npy_file("{'descr': [('x', '<f4')], 'shape': (1,)}"), "structures"));
    for (const std::string descr : {"<U5", "<M8[ns]", "<f16", "|V8", ""}) {
        CHECK(is_refused(npy_file(npy_dict(descr, "1,")),
                         "its dtype \"" + descr + "\" is not a number"));
    }
    CHECK(is_refused(npy_file("{'descr': '<f4', 'shape': ()}"), "has no fortran_order"));
    CHECK(is_refused(npy_file("{'shape': (), 'shape': ()}"), "\"shape\" twice"));
    CHECK(is_refused(npy_file("{'size': 1}"), "unknown key \"size\""));
    CHECK(is_refused(npy_file(npy_dict("<f4", "-1,")), "in place of a length"));
    CHECK(is_refused(npy_file(npy_dict("<f4", "") + "x"), "\"x\" in place of its end"));
    CHECK(is_refused(npy_file(npy_dict("<f4", ""), "", 4), "version 4.0"));
}

TEST_CASE("the shares of the ranks are all of the rows, and differ by at most one") {
    const cu::TensorInfo tensor{"t", Type::f32, {10, 3}};
    for (const std::size_t ranks : {1U, 3U, 4U, 10U, 13U}) {
        std::size_t next = 0;
        for (std::size_t rank = 0; rank < ranks; ++rank) {
            const cu::Rows rows = must(tensor.share(rank, ranks));
            CHECK(rows.first == std::exchange(next, next + rows.count));
            CHECK(rows.count - 10 / ranks <= 1);
        }
        CHECK(next == 10);
    }
    CHECK(fails(tensor.share(4, 4), Kind::invalid_argument, "must be below"));
    CHECK(fails(cu::TensorInfo{"t", Type::f32, {}}.share(0, 1), Kind::invalid_argument, "no rows"));
}
