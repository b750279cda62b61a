// Files that pass between ferrocu and the real safetensors library and NumPy.
#include "files.hpp"

using namespace test;

TEST_CASE("safetensors and NumPy read what we write, and we read what they write") {
    NEEDS_BUILT_IN_KERNELS();
    const char* chosen = std::getenv("FERROCU_PYTHON");
    const std::string python = chosen != nullptr ? chosen : "python3";
    // One that was chosen must work.
    if (chosen == nullptr && run({python, "-c", "import numpy, safetensors"}).status != 0) {
        SKIP("needs Python with numpy and safetensors; FERROCU_PYTHON can name one");
    }
    const Scratch folder;
    const auto oracle = [&](const char* verb) {
        const Outcome outcome = run({python, built("tests/file/oracle.py"), verb, folder.path()});
        REQUIRE_MESSAGE(outcome.status == 0, outcome.output);
        return outcome.output;
    };
    const auto stream = new_stream();
    const auto names = cu::detail::split_at(oracle("write"), "\n");
    REQUIRE(names.size() > 50);
    for (const std::string& name : names) {
        CAPTURE(name);
        const auto file = must(cu::TensorFile::open(folder.path("theirs/" + name)));
        const auto tensors = must(file.load_all(stream));
        // Reading is checked by itself, since a fault in it could be undone by one in writing.
        for (const cu::Tensor& tensor : tensors) {
            const cu::TensorInfo& info = tensor.info();
            CHECK((cu::detail::format_shape(info.shape) + text_in(tensor.bytes()) ==
                   folder.read("values/" + name + "/" + info.name)));
        }
        const std::string ours = folder.path("ours/" + name);
        must(name.ends_with(".npy")
                 ? cu::save_npy(stream, tensors[0], ours)
                 : cu::save_safetensors(stream, tensors.views(), ours, file.metadata()));
    }
    CHECK(oracle("check") == std::to_string(names.size()) + " are equal\n");

    CHECK(fails(cu::TensorFile::open(folder.path("refused/npz")), Kind::io, ".npz archive"));
    CHECK(fails(cu::TensorFile::open(folder.path("refused/pickle")), Kind::io, "is a pickle"));
    CHECK(fails(cu::TensorFile::open(folder.path("refused/objects")), Kind::io, "in a pickle"));
    CHECK(fails(cu::TensorFile::open(folder.path("refused/structures")), Kind::io, "structures"));
}
