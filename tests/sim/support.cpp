#include "support.hpp"

#include <cstdio>
#include <map>
#include <spawn.h>
#include <stdexcept>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr const char* scenario_variable = "SIM_TESTS_SCENARIO";

auto& scenarios() {
    static std::map<std::string, void (*)()> all;
    return all;
}

void must(bool succeeded) {
    if (!succeeded) {
        throw std::runtime_error("cannot run a second process");
    }
}

} // namespace

Gpu::Gpu(CUdevice ordinal) {
    OK(cuInit(0));
    OK(cuCtxCreate_v4(&context, nullptr, 0, ordinal));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    OK(cuMemAlloc(&device, bytes));
    OK(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), bytes, CU_MEMHOSTALLOC_DEVICEMAP));
}

Gpu::~Gpu() {
    cuCtxDestroy(context);
    if (const auto* sim = ferrocu_sim()) {
        sim->fail(nullptr);
        sim->clear_sticky();
    }
}

unsigned Gpu::read(CUdeviceptr address) const {
    unsigned word = 0;
    OK(cuMemcpyDtoHAsync(&word, address, sizeof word, stream));
    OK(cuStreamSynchronize(stream));
    return word;
}

CUevent make_event(unsigned flags) {
    CUevent event = nullptr;
    OK(cuEventCreate(&event, flags));
    return event;
}

CUmemLocation on_device(CUdevice ordinal) {
    CUmemLocation location{};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = ordinal;
    return location;
}

Scenario::Scenario(const char* name, void (*body)()) {
    scenarios()[name] = body;
}

Outcome run(const std::string& scenario, const std::vector<std::string>& settings) {
    std::vector<std::string> variables = settings; // first, so that they win
    variables.push_back(scenario_variable + ("=" + scenario));
    for (char** variable = environ; *variable != nullptr; ++variable) {
        if (!std::string_view(*variable).starts_with("FERROCU_SIM_")) {
            variables.emplace_back(*variable);
        }
    }
    std::vector<char*> environment(variables.size() + 1);
    for (std::size_t index = 0; index < variables.size(); ++index) {
        environment[index] = variables[index].data();
    }
    int ends[2];
    must(pipe(ends) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    char program[] = "/proc/self/exe";
    char filter[] = "--test-case=scenario";
    char no_skip[] = "--no-skip";
    char* arguments[] = {program, filter, no_skip, nullptr};
    pid_t child = 0;
    must(posix_spawn(&child, program, &actions, nullptr, arguments, environment.data()) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    std::string output;
    char buffer[512];
    for (ssize_t got = 0; (got = ::read(ends[0], buffer, sizeof buffer)) > 0;) {
        output.append(buffer, static_cast<std::size_t>(got));
    }
    close(ends[0]);
    int status = 0;
    must(waitpid(child, &status, 0) == child);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), output};
}

Outcome passes(const std::string& scenario, const std::vector<std::string>& settings) {
    Outcome outcome = run(scenario, settings);
    if (outcome.status != 0) {
        std::fputs(outcome.output.c_str(), stderr);
    }
    CHECK(outcome.status == 0);
    return outcome;
}

TEST_CASE("scenario" * doctest::skip()) {
    const char* name = std::getenv(scenario_variable);
    scenarios().at(name != nullptr ? name : "")();
}
