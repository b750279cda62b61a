#include "harness.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace test {
namespace {

namespace fs = std::filesystem;

constexpr const char* child_setting = "FERROCU_TEST_CHILD";

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
    std::vector<char*> pointers;
    pointers.reserve(texts.size() + 1);
    for (const std::string& text : texts) {
        pointers.push_back(const_cast<char*>(text.c_str()));
    }
    pointers.push_back(nullptr);
    return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
    std::vector<std::string> variables;
    for (char** variable = environ; *variable != nullptr; ++variable) {
        variables.emplace_back(*variable);
    }
    for (const std::string& setting : settings) {
        const std::string prefix = setting.substr(0, setting.find('=')) + "=";
        std::erase_if(variables, [&](const std::string& old) { return old.starts_with(prefix); });
        if (setting.starts_with(prefix)) {
            variables.push_back(setting);
        }
    }
    return variables;
}

std::string read_until_closed(int descriptor, pid_t writer) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    std::string output;
    std::array<char, 4096> buffer{};
    while (std::chrono::steady_clock::now() < deadline) {
        if (pollfd watched{descriptor, POLLIN, 0}; poll(&watched, 1, 1000) > 0) {
            const ssize_t got = ::read(descriptor, buffer.data(), buffer.size());
            if (got <= 0) {
                return output;
            }
            output.append(buffer.data(), static_cast<std::size_t>(got));
        }
    }
    kill(writer, SIGKILL);
    return output + "\n(ended because it hung)\n";
}

} // namespace

Outcome run(const std::vector<std::string>& command, const std::vector<std::string>& settings) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw std::runtime_error("cannot make a pipe");
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t child = 0;
    const int error =
        posix_spawnp(&child, command.front().c_str(), &actions, nullptr,
                     pointers_to(command).data(), pointers_to(environment_with(settings)).data());
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    Outcome outcome{127, "cannot run " + command.front()};
    if (error == 0) {
        outcome.output = read_until_closed(ends[0], child);
        int status = 0;
        waitpid(child, &status, 0);
        outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    close(ends[0]);
    return outcome;
}

Outcome run_this_case(std::vector<std::string> settings) {
    std::string filter = "--test-case=";
    for (const char letter : case_name()) {
        filter += letter == ',' ? '?' : letter;
    }
    settings.push_back(std::string(child_setting) + "=1");
    return run({fs::read_symlink("/proc/self/exe"), filter, "--no-skip"}, settings);
}

bool is_child() {
    return std::getenv(child_setting) != nullptr;
}

void expect_said(const Outcome& outcome, const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
        CHECK_MESSAGE(outcome.says(text), text, " in ", outcome.output);
    }
}

void expect_success(const Outcome& outcome) {
    CHECK_MESSAGE(outcome.status == 0, outcome.output);
    if (outcome.says("0 passed, 0 failed, 1 skipped")) {
        const std::size_t start = outcome.output.find("skipped (") + 9;
        skip(outcome.output.substr(start, outcome.output.find("): ", start) - start));
    }
}

std::string built(const std::string& path) {
    // Test programs are two folders down.
    return fs::read_symlink("/proc/self/exe").parent_path().parent_path().parent_path() / path;
}

Scratch::Scratch() : folder_(fs::temp_directory_path() / "ferrocu-XXXXXX") {
    if (mkdtemp(folder_.data()) == nullptr) {
        throw std::runtime_error("cannot make a temporary folder");
    }
}

Scratch::~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
}

std::string Scratch::path(const std::string& name) const {
    const fs::path file = name.empty() ? folder_ : folder_ + "/" + name;
    fs::create_directories(file.parent_path());
    return file;
}

std::string Scratch::write(const std::string& name, const std::string& contents) const {
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
}

std::string Scratch::read(const std::string& name) const {
    return read_file(path(name));
}

std::string read_file(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

} // namespace test
