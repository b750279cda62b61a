// The subcommands, as the argument parser sees them. Each returns the exit status.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace cli {

struct InfoOptions {
    bool json = false;
};

struct CheckOptions {
    std::optional<std::string> file;
    std::string device = "best";
    std::optional<std::string> sms;
    std::optional<std::string> size;
    bool json = false;
};

struct LoadOptions {
    std::string file;
    std::optional<std::string> save;
    std::string device = "best";
    bool json = false;
};

struct BenchOptions {
    std::vector<std::string> topics;
    std::string device = "best";
    /// Only the rows whose name has this text.
    std::string only;
    unsigned cores = 0;
    /// Libraries with further allocators to race: see bench/peer.h.
    std::vector<std::string> peers;
    /// Where the files are made that are read and written.
    std::string folder = "/var/tmp";
    bool json = false;
};

struct SimOptions {
    /// The simulator's settings, by name.
    std::vector<std::pair<std::string, std::string>> settings;
    std::vector<std::string> command;
};

struct BoostOptions {
    bool reports = false;
    bool preloads = false;
    bool prints_path = false;
    std::vector<std::string> command;
    /// All that this process was started with.
    std::vector<std::string> own_command;
};

int info(const InfoOptions& options);
int check(const CheckOptions& options);
int load(const LoadOptions& options);
int bench(const BenchOptions& options);
int sim(const SimOptions& options);
int boost(const BoostOptions& options);

[[nodiscard]] std::vector<std::string> bench_topics();

} // namespace cli
