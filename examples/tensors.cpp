// Takes one rank's share of a model's rows, doubles the floats among them on the GPU, and saves
// them. Usage: tensors MODEL OUT [RANK RANKS], where MODEL is a safetensors or .npy file, or a
// folder.
#include "kernels.fatbin.h"

#include <ferrocu/try.hpp>

#include <cstdio>
#include <cstdlib>
#include <vector>

import ferrocu;
namespace cu = ferrocu;

namespace {

cu::Result<> run(const char* model, const char* out, std::size_t rank, std::size_t ranks) {
    // This reads only the headers, and needs no GPU.
    const auto file = FERROCU_TRY(cu::TensorFile::open(model));
    std::vector<cu::TensorRequest> requests;
    for (const cu::TensorInfo& tensor : file.tensors()) {
        // Matrices are split, and every rank gets the rest whole.
        if (tensor.shape.size() >= 2) {
            requests.emplace_back(tensor.name, FERROCU_TRY(tensor.share(rank, ranks)));
        } else {
            requests.emplace_back(tensor.name);
        }
    }

    auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    auto stream = FERROCU_TRY(cu::Stream::create(context));
    auto module = FERROCU_TRY(cu::Module::load(context, kernels_fatbin));
    auto scale = FERROCU_TRY(module.kernel("scale"));

    const cu::Tensors tensors = FERROCU_TRY(file.load(stream, requests));
    std::size_t doubled = 0;
    for (const cu::Tensor& tensor : tensors) {
        if (tensor.info().type == cu::ElementType::f32 && tensor.info().size() != 0) {
            auto values = FERROCU_TRY(tensor.as<float>());
            FERROCU_TRY(scale.launch(stream, cu::Grid::covering(values.size()), values,
                                     values.size(), 2.0F));
            doubled += values.size();
        }
    }
    FERROCU_TRY(cu::save_safetensors(stream, tensors, out, file.metadata()));
    std::printf("saved %zu tensors, with %zu floats doubled\n", tensors.size(), doubled);
    return {};
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 3 && argc != 5) {
        std::fputs("usage: tensors MODEL OUT [RANK RANKS]\n", stderr);
        return 2;
    }
    const cu::Result<> done = argc == 3 ? run(argv[1], argv[2], 0, 1)
                                        : run(argv[1], argv[2], std::strtoul(argv[3], nullptr, 10),
                                              std::strtoul(argv[4], nullptr, 10));
    if (!done) {
        std::fprintf(stderr, "%s\n", done.error().message().c_str());
    }
    return done ? 0 : 1;
}
