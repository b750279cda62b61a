// Usage: copier GROUP [STATUS]. It ends with that status, by `_exit` if there is one.
#include "machine.hpp"

#include <ferrocu_sim.h>

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

namespace {

/// One large copy each way, and a small one.
void round_trip() {
    open_context();
    Arena arena(4 * mib);
    arena.prepare(Way::up, arena.ends, 4 * mib);
    MUST(cuMemcpyHtoD(arena.ends.device, arena.pageable.data(), 100));
    const auto sent = arena.pageable;
    MUST(cuMemcpyHtoD(arena.ends.device, arena.pageable.data(), 4 * mib));
    std::fill_n(arena.pageable.begin(), 4 * mib, 0);
    MUST(cuMemcpyDtoH(arena.pageable.data(), arena.ends.device, 4 * mib));
    print(arena.pageable == sent ? "the bytes came back" : "the bytes differ");
    expect_taken(Way::up);
    expect_taken(Way::down);
}

/// It ends with a file of its own where its standard error was.
void reuse_standard_error() {
    MUST(cuInit(0));
    close(STDERR_FILENO);
    open(std::getenv("DATA_FILE"), O_WRONLY | O_APPEND);
}

/// What a program with no large pageable copy holds.
void no_large_copy() {
    open_context();
    Arena arena(4 * mib);
    const std::vector<Entry> entries = plain_entries();
    for (const Entry& entry : entries) {
        const Way way = entry.goes(Way::up) ? Way::up : Way::down;
        print(arena.copy(entry, way, arena.ends, 512 * kib, new_stream()));
    }
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        std::array<char, 32> name{};
        if (std::FILE* file = std::fopen((thread.path() / "comm").c_str(), "r")) {
            if (std::fgets(name.data(), name.size(), file) != nullptr &&
                std::string(name.data()).starts_with("ferrocu")) {
                print("a worker has started");
            }
            std::fclose(file);
        }
    }
    if (const ferrocu_sim_api* sim = ferrocu_sim()) {
        const ferrocu_sim_usage usage = sim->usage();
        for (const auto count : {usage.pinned_bytes, usage.primary_retains, usage.events}) {
            print("holds " + std::to_string(count));
        }
    }
}

} // namespace

int main(int count, char** arguments) {
    const std::map<std::string, void (*)()> groups{
        {"round-trip", round_trip},     {"no-large-copy", no_large_copy},
        {"entries", every_entry},       {"memory", kinds_of_memory},
        {"threads", many_threads},      {"streams", kinds_of_stream},
        {"earlier-work", earlier_work}, {"captures", captures},
        {"arguments", bad_arguments},   {"lifetimes", lifetimes},
        {"faults", injected_faults},    {"reuse-standard-error", reuse_standard_error}};
    const auto group = groups.find(count > 1 ? arguments[1] : "");
    if (group == groups.end()) {
        print("no such group");
        return 2;
    }
    group->second();
    if (const ferrocu_sim_api* sim = ferrocu_sim()) {
        print("modules: " + std::to_string(sim->usage().modules));
    }
    print_expected();
    if (count > 2) {
        _exit(std::stoi(arguments[2]));
    }
}
