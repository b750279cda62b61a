#include "commands.hpp"
#include "output.hpp"

#include <ferrocu_sim.h>

#include <chrono>
#include <csignal>
#include <cstdio>

#include <ferrocu/ferrocu.hpp>
#include <ferrocu/support.hpp>

namespace cli {
namespace {

namespace cu = ferrocu;
using cu::detail::concat;
using cu::detail::escape;
using cu::detail::format_size;
using cu::detail::TensorFormat;

/// What a load came to.
struct Loaded {
    cu::TensorFile file;
    cu::Stream stream;
    cu::Tensors tensors{};
    std::size_t bytes = 0;
    /// For opening, allocating and copying, but not for opening the GPU.
    cu::Seconds time{};

    /// The simulator's speed says nothing about a GPU's.
    [[nodiscard]] std::optional<double> rate() const {
        return bytes != 0 && ferrocu_sim() == nullptr
                   ? std::optional(static_cast<double>(bytes) / time.count())
                   : std::nullopt;
    }
};

cu::Result<TensorFormat> format_by_extension(const std::string& path) {
    const std::string extension =
        cu::detail::normalise(path.substr(std::min(path.rfind('.'), path.size())));
    if (extension != ".safetensors" && extension != ".npy") {
        return cu::fail(cu::ErrorKind::invalid_argument, "save " + cu::detail::quote_path(path),
                        "its name must end in .safetensors or .npy");
    }
    return extension == ".npy" ? TensorFormat::npy : TensorFormat::safetensors;
}

cu::Result<Loaded> load_onto_gpu(const LoadOptions& options, TensorFormat saved_as) {
    using Clock = std::chrono::steady_clock;
    auto start = Clock::now();
    const auto file =
        FERROCU_TRY(cu::TensorFile::open(options.file == "-" ? "/dev/stdin" : options.file));
    const cu::Seconds opening = Clock::now() - start;
    if (const std::size_t count = file.tensors().size();
        saved_as == TensorFormat::npy && count != 1) {
        return cu::fail(cu::ErrorKind::invalid_argument,
                        "save " + cu::detail::quote_path(options.save.value_or("")),
                        concat("a .npy file holds one tensor, and there are ", count));
    }
    const auto context =
        FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::find(options.device))));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));

    const Progress progress;
    const auto show = [](std::size_t done, std::size_t total) {
        Progress::show(format_size(done) + " of " + format_size(total));
    };
    Loaded loaded{file, stream};
    start = Clock::now();
    loaded.tensors = FERROCU_TRY(file.load_all(stream, {.on_progress = show}));
    FERROCU_TRY(stream.synchronize());
    loaded.time = opening + (Clock::now() - start);
    for (const cu::Tensor& tensor : loaded.tensors) {
        loaded.bytes += tensor.bytes().size();
    }
    return loaded;
}

void print_as_json(const LoadOptions& options, const Loaded& loaded) {
    std::vector<Record> tensors;
    for (const cu::TensorInfo& tensor : loaded.file.tensors()) {
        tensors.push_back({{"name", tensor.name},
                           {"type", std::string(cu::name_of(tensor.type))},
                           {"shape", tensor.shape},
                           {"bytes", static_cast<long long>(tensor.size_bytes())}});
    }
    const auto rate = loaded.rate();
    print_json({{"gpu", loaded.stream.context().device().description()},
                {"simulated", ferrocu_sim() != nullptr},
                {"file", options.file},
                {"bytes", static_cast<long long>(loaded.bytes)},
                {"rate", rate ? Value(*rate) : Value()},
                {"metadata", loaded.file.metadata()}},
               "tensors", tensors);
}

void print_as_text(const Loaded& loaded) {
    std::printf("%s%s\n", loaded.stream.context().device().description().c_str(),
                ferrocu_sim() != nullptr ? " (simulated)" : "");
    for (const auto& [key, value] : loaded.file.metadata()) {
        // Some programs keep a whole picture or workflow there.
        std::printf("%s: %s\n", escape(key).c_str(),
                    escape(value, cu::detail::longest_input).c_str());
    }
    // The name comes last, so that neither its length nor its script upsets the columns.
    std::vector<Line> lines{{"Type", "Shape", "Size", "Name"}};
    for (const cu::TensorInfo& tensor : loaded.file.tensors()) {
        lines.push_back({cu::name_of(tensor.type), cu::detail::format_shape(tensor.shape),
                         format_size(tensor.size_bytes()), escape(tensor.name)});
    }
    print_table(lines);
    const std::size_t count = loaded.tensors.size();
    const auto rate = loaded.rate();
    std::puts(concat("loaded ", count, count == 1 ? " tensor, " : " tensors, ",
                     format_size(loaded.bytes),
                     rate ? ", at " + format_number(*rate / 1e9) + " GB/s" : "")
                  .c_str());
}

cu::Result<> load_and_save(const LoadOptions& options, bool& has_printed) {
    const TensorFormat format =
        options.save ? FERROCU_TRY(format_by_extension(*options.save)) : TensorFormat::safetensors;
    const Loaded loaded = FERROCU_TRY(load_onto_gpu(options, format));
    const auto print = [&]() -> cu::Result<> {
        Progress::show("");
        options.json ? print_as_json(options, loaded) : print_as_text(loaded);
        has_printed = true;
        return finish_output() ? cu::Result<>() : cu::fail(cu::ErrorKind::io, "print", lost_output);
    };
    if (!options.save) {
        return print();
    }
    const Progress progress;
    Progress::show("saving " + format_size(loaded.bytes));
    // Printing can fail too, so it comes before the old file is replaced, and must be able to say
    // so.
    std::signal(SIGPIPE, SIG_IGN);
    FERROCU_TRY(cu::detail::save_tensors(loaded.stream, format, loaded.tensors.views(),
                                         *options.save, loaded.file.metadata(), print));
    if (format == TensorFormat::npy && !loaded.file.metadata().empty()) {
        std::fputs("ferrocu: saved without the metadata, which .npy has no place for\n", stderr);
    }
    return {};
}

} // namespace

int load(const LoadOptions& options) {
    bool has_printed = false;
    const auto done = load_and_save(options, has_printed);
    if (!done && options.json && !has_printed) {
        print_json({{"error", done.error().message()}});
    }
    return done ? 0 : complain(done.error().message());
}

} // namespace cli
