#include "command.hpp"
#include "tensor_files.hpp"

#include <filesystem>

using namespace test;

namespace {

const std::string floats = bytes_of<float>({1, 2, 3, 4, 5, 6});
const std::string two_tensors =
    safetensors_file(R"({"__metadata__":{"format":"pt"},)" + entry("w", "F32", "2, 3", 0, 24) +
                         "," + entry("bias", "BF16", "1", 24, 26) + "}   ",
                     floats + "xy");

} // namespace

TEST_CASE("load lists the tensors, with a rate only from a GPU") {
    const Scratch folder;
    const Outcome outcome = ferrocu({"load", folder.write("model", two_tensors)});
    expect(outcome, 0,
           "format: pt\nType  Shape   Size  Name\nF32   [2, 3]  24 B  w\nBF16  [1]     2 B   bias\n"
           "loaded 2 tensors, 26 B");
    CHECK(outcome.says(" B, at ") == (ferrocu_sim() == nullptr));
    CHECK_FALSE(outcome.says("\033"));

    const Outcome json = ferrocu({"load", "--json", folder.path("model")});
    for (const char* words :
         {"\"metadata\": {\n    \"format\": \"pt\"\n  }", R"("name": "bias")", R"("type": "BF16")",
          "\"shape\": [\n        2,\n        3\n", R"("bytes": 26)"}) {
        expect(json, 0, words);
    }
    expect(run({"sh", "-c", R"(cat "$1" | "$0" load -)", command(), folder.path("model")}), 0,
           "loaded 2 tensors");
    expect(simulated({"--gpus", "h100,t4"}, {"load", folder.path("model"), "--device", "1"}), 0,
           "T4");
}

TEST_CASE("load prints names as text, and never as a terminal's escapes") {
    const Scratch folder;
    const std::string name = R"(\u001b[2J\u009b\u202e\n\u00e9)";
    const std::string item = entry(name, "U8", "0", 0, 0);
    const std::string path =
        folder.write("\033]0;x\7", safetensors_file(R"({"__metadata__":{")" + name + R"(":")" +
                                                    name + "\"}," + item + "}"));
    const std::vector outcomes{
        ferrocu({"load", path}), ferrocu({"load", path, "--json"}),
        ferrocu(
            {"load", folder.write("\033]0;x\7", safetensors_file("{" + item + "," + item + "}"))})};
    expect(outcomes[0], 0,
           R"(\x1b[2J\xc2\x9b\xe2\x80\xae\x0a)"
           "\u00e9\n");
    expect(outcomes[1], 0, name);
    expect(outcomes[2], 1, "two tensors named");
    for (const Outcome& outcome : outcomes) {
        for (const char* control : {"\033", "\7", "\xC2\x9B", "\x80\xAE"}) {
            CHECK_FALSE(outcome.says(control));
        }
    }
}

TEST_CASE("load saves in the format of the extension") {
    const Scratch folder;
    const std::string npy = folder.write("a.npy", npy_file(npy_dict("<f4", "2, 3"), floats));
    expect(ferrocu({"load", npy, "--save", folder.path("b.SafeTensors")}), 0, "loaded 1 tensor,");
    CHECK(folder.read("b.SafeTensors").find(entry("array", "F32", "2, 3", 0, 24)) == 9);
    expect(ferrocu({"load", folder.path("b.SafeTensors"), "--save", folder.path("c.npy")}), 0,
           "array");
    CHECK(folder.read("c.npy").starts_with("\x93NUMPY"));
    CHECK(folder.read("c.npy").ends_with("\n" + floats));

    const std::string path = folder.write("d.safetensors", two_tensors);
    expect(ferrocu({"load", path, "--save", path}), 0, "bias");
    expect(ferrocu({"load", path}), 0, "format: pt");
    CHECK(folder.read("d.safetensors").ends_with(floats + "xy"));
}

TEST_CASE("a load that fails exits with 1, and leaves the output as it was or absent") {
    const Scratch folder;
    const std::string model = folder.write("model", two_tensors);
    const std::string cut = folder.write("cut", two_tensors.substr(0, two_tensors.size() - 1));
    for (const bool exists : {false, true}) {
        const Scratch to;
        const auto out = [&](const char* name) {
            return exists ? to.write(name, "old") : to.path(name);
        };
        expect(ferrocu({"load", cut, "--save", out("a.safetensors")}), 1,
               "/cut\": it is cut short");
        expect(ferrocu({"load", model, "--save", out("a.txt")}), 1,
               "must end in .safetensors or .npy");
        const Outcome several = ferrocu({"load", model, "--json", "--save", out("a.npy")});
        expect(several, 1, R"("error": "save )");
        expect(several, 1, "holds one tensor, and there are 2");
        CHECK_FALSE(several.says("bias"));
        expect(simulated({"--fail", "cuMemcpyDtoHAsync:1+"},
                         {"load", model, "--save", out("a.safetensors")}),
               1, "a.safetensors");
        expect(run({"sh", "-c", R"("$0" load "$1" --save "$2" >/dev/full)", command(), model,
                    out("a.safetensors")}),
               1, "could not be written");
        // The pipe's reader has gone before the command starts.
        expect(run({"bash", "-c", R"(exec 3> >(:); wait $!; "$0" load "$1" --save "$2" >&3)",
                    command(), model, out("a.safetensors")}),
               1, "could not be written");
        std::string left;
        for (const auto& file : std::filesystem::directory_iterator(to.path())) {
            left += read_file(file.path());
            left += ",";
        }
        CHECK(left == (exists ? "old,old,old," : ""));
    }
    expect(ferrocu({"load"}), 2, "FILE");
    expect(ferrocu({"load", model, "--save", ""}), 1, "must end in");
}

TEST_CASE("load shows its progress on a terminal") {
    if (run({"script", "--version"}).status != 0) {
        SKIP("needs script");
    }
    const Scratch folder;
    expect(run({"script", "-qec", R"("$COMMAND" load "$MODEL")", "/dev/null"},
               {"SHELL=/bin/sh", "COMMAND=" + command(),
                "MODEL=" + folder.write("model", two_tensors)}),
           0, "\r\033[K26 B of 26 B\r\033[K");
}
