#include "commands.hpp"
#include "output.hpp"

#include <CLI/CLI.hpp>

namespace {

void add_device(CLI::App& command, std::string& device) {
    command
        .add_option("--device", device, R"(An ordinal, a PCI address, a UUID, "rank" or "best")")
        ->type_name("D");
}

void add_json(CLI::App& command, bool& json) {
    command.add_flag("--json", json, "Print JSON");
}

/// Bound directly, an empty word would count as none in later releases of CLI11.
CLI::Option* add_optional(CLI::App& command, const char* name, std::optional<std::string>& value,
                          const char* help) {
    return command.add_option_function<std::string>(
        name, [&value](const std::string& word) { value = word; }, help);
}

void describe(CLI::App& command, cli::CheckOptions& options) {
    auto* file =
        add_optional(command, "FILE", options.file, "The bytes to use; - is standard input");
    add_device(command, options.device);
    add_optional(command, "--sms", options.sms, "Work in a partition of this many SMs")
        ->type_name("N");
    add_optional(command, "--size", options.size, "How much data to generate (default: 256 MiB)")
        ->type_name("S")
        ->excludes(file);
    add_json(command, options.json);
}

void describe(CLI::App& command, cli::LoadOptions& options) {
    command
        .add_option("FILE", options.file,
                    "A safetensors or .npy file, or a model's index or folder; - is standard input")
        ->required();
    add_optional(command, "--save", options.save, "Write them back, as .safetensors or .npy")
        ->type_name("OUT");
    add_device(command, options.device);
    add_json(command, options.json);
}

void describe(CLI::App& command, cli::BenchOptions& options) {
    command.add_option("TOPIC", options.topics, "What to measure (default: everything)")
        ->transform(CLI::IsMember(cli::bench_topics(), CLI::ignore_case));
    add_device(command, options.device);
    command.add_option("--only", options.only, "Measure only the rows whose name has this text");
    command.add_option("--cores", options.cores, "Confine the process to this many cores")
        ->check(CLI::Range(1, 1024));
    command.add_option("--peer", options.peers, "A library with another allocator to race")
        ->allow_extra_args(false);
    command.add_option("--folder", options.folder, "Where to make the files (default: /var/tmp)");
    add_json(command, options.json);
}

void describe(CLI::App& command, cli::SimOptions& options) {
    const auto add = [&](const char* flag, const char* setting, const char* help) {
        command.add_option_function<std::string>(
            flag,
            [&options, setting](const std::string& value) {
                options.settings.emplace_back(setting, value);
            },
            help);
    };
    add("--gpus", "FERROCU_SIM_GPUS", "The GPUs, such as h100,a100 (default: h100)");
    add("--peers", "FERROCU_SIM_PEERS", "Which GPUs can reach each other");
    add("--driver", "FERROCU_SIM_DRIVER", "The driver's CUDA version, such as 12.4");
    add("--fail", "FERROCU_SIM_FAIL", "Calls to fail, such as cuMemCreate:1+");
    add("--seed", "FERROCU_SIM_SEED", "Decides the order in which streams advance");
    add("--leaks", "FERROCU_SIM_LEAKS", "What to do about leaks at exit");
    add("--races", "FERROCU_SIM_RACES", "What to do about races (default: fail)");
    add("--timeout", "FERROCU_SIM_TIMEOUT", "Seconds for which a kernel may wait in vain");
    add("--built-ins", "FERROCU_SIM_BUILT_INS", "Run ferrocu's kernels as host code or as ptx");
    command.add_option("PROGRAM")->description("The program and its arguments")->required();
}

void describe(CLI::App& command, cli::BoostOptions& options) {
    auto* report =
        command.add_flag("--report", options.reports, "Say at exit which copies were taken");
    auto* preload =
        command.add_flag("--preload", options.preloads,
                         "Set LD_PRELOAD too, for a program whose RPATH has the driver");
    auto* program = command.add_option("PROGRAM")->description("The program and its arguments");
    command
        .add_flag("--path", options.prints_path, "Only print the LD_LIBRARY_PATH that turns it on")
        ->excludes(report, preload, program);
    command.callback([&options, program] {
        if (!options.prints_path && program->empty()) {
            throw CLI::RequiredError("PROGRAM");
        }
    });
}

/// Moves the program of a subcommand and its arguments out of `words`, and leaves a placeholder.
/// CLI11 would rewrite them: it reads "[1,2]" as a list, for one.
std::vector<std::string> take_program(const CLI::App& command, std::vector<std::string>& words) {
    const auto is_option = [](const std::string& word) { return word.starts_with('-'); };
    auto word = std::find_if_not(words.begin(), words.end(), is_option);
    if (word == words.end() || *word++ != command.get_name()) {
        return {};
    }
    while (word != words.end() && is_option(*word) && *word != "--") {
        const CLI::Option* option = command.get_option_no_throw(*word++);
        if (option != nullptr && option->get_items_expected_min() > 0 && word != words.end()) {
            ++word;
        }
    }
    const bool has_marker = word != words.end() && *word == "--";
    std::vector<std::string> program(has_marker ? word + 1 : word, words.end());
    words.erase(word, words.end());
    if (!program.empty()) {
        words.emplace_back("PROGRAM");
    }
    return program;
}

int run(int count, char** arguments) {
    CLI::App app(
        "Inspects, checks, loads, measures and simulates CUDA GPUs, and speeds up their programs.",
        "ferrocu");
    app.set_version_flag("--version", "ferrocu " FERROCU_VERSION);
    app.require_subcommand(0, 1);
    cli::InfoOptions info;
    cli::CheckOptions check;
    cli::LoadOptions load;
    cli::BenchOptions bench;
    cli::SimOptions sim;
    cli::BoostOptions boost{.command = {}, .own_command = {arguments, arguments + count}};
    add_json(*app.add_subcommand("info", "List the GPUs"), info.json);
    describe(*app.add_subcommand("check", "Move data to a GPU and back, and verify it"), check);
    describe(*app.add_subcommand("load", "Load a file's tensors onto a GPU, and list them"), load);
    describe(*app.add_subcommand("bench", "Measure ferrocu beside the driver"), bench);
    describe(*app.add_subcommand("boost", "Run any CUDA program with faster copies"), boost);
    describe(*app.add_subcommand("sim", "Run a program on simulated GPUs"), sim);
    std::vector<std::string> words(arguments + std::min(count, 1), arguments + count);
    sim.command = take_program(*app.get_subcommand("sim"), words);
    boost.command = take_program(*app.get_subcommand("boost"), words);
    try {
        // CLI11 takes them from the back.
        app.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    if (app.get_subcommands().empty()) {
        std::cerr << app.help();
        return 2;
    }
    return app.got_subcommand("info")    ? cli::info(info)
           : app.got_subcommand("check") ? cli::check(check)
           : app.got_subcommand("load")  ? cli::load(load)
           : app.got_subcommand("bench") ? cli::bench(bench)
           : app.got_subcommand("boost") ? cli::boost(boost)
                                         : cli::sim(sim);
}

} // namespace

int main(int count, char** arguments) {
    cli::reserve_standard_descriptors();
    try {
        const int status = run(count, arguments);
        return status != 0 || cli::finish_output() ? status : cli::complain(cli::lost_output);
    } catch (const std::bad_alloc&) {
        return cli::complain("the host is out of memory");
    } catch (const std::exception& exception) {
        return cli::complain(exception.what());
    }
}
