// Saving to pipes and to open descriptors.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <iostream>
#include <thread>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;
namespace fs = std::filesystem;

namespace {

constexpr std::array numbers{1, 2, 3};

/// Runs `work` with a standard descriptor sent to `file`.
cu::Result<> redirected(int standard, int file, const std::function<cu::Result<>()>& work) {
    std::fflush(stdout);
    const int saved = dup(standard);
    dup2(file, standard);
    auto result = work();
    dup2(saved, standard);
    close(saved);
    return result;
}

/// Starts a reader of a named pipe that interrupts this thread before it opens or reads anything.
std::thread slow_reader(const std::string& path, std::string& text) {
    struct sigaction action{};
    action.sa_handler = [](int) {};
    sigaction(SIGUSR1, &action, nullptr);
    return std::thread([&, writer = pthread_self()] {
        const auto pester = [&] {
            for (int i = 0; i < 50; ++i) {
                pthread_kill(writer, SIGUSR1);
                std::this_thread::sleep_for(std::chrono::milliseconds(2));
            }
        };
        pester();
        // Not blocking, in case the writer has given up.
        const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK);
        fcntl(reader, F_SETFL, 0);
        pester();
        std::array<char, 4096> piece{};
        for (ssize_t got = 0; (got = read(reader, piece.data(), piece.size())) > 0;) {
            text.append(piece.data(), static_cast<std::size_t>(got));
        }
        close(reader);
    });
}

} // namespace

TEST_CASE("a named pipe is written to, and not replaced") {
    const Scratch folder;
    const std::string path = folder.path("pipe");
    REQUIRE(mkfifo(path.c_str(), 0600) == 0);
    const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK);
    must(cu::save_text(numbers, path, 3));
    std::array<char, 16> text{};
    CHECK(read(reader, text.data(), text.size()) == 6);
    CHECK(std::string(text.data()) == "1 2 3\n");
    CHECK(fs::is_fifo(path));
    close(reader);
}

TEST_CASE("a pipe with no reader is an error and not a signal") {
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    close(ends[0]);
    CHECK(fails(cu::save_text(numbers, "/dev/fd/" + std::to_string(ends[1])), ErrorKind::io,
                "Broken pipe"));
    close(ends[1]);
}

TEST_CASE("standard output that goes to a file is added to in order") {
    const Scratch folder;
    const int saved = dup(STDOUT_FILENO);
    const int file = open(folder.path("log").c_str(), O_WRONLY | O_CREAT, 0600);
    std::fflush(stdout);
    dup2(file, STDOUT_FILENO);
    std::printf("before ");
    const auto result = cu::save_text(numbers, "/dev/stdout", 3);
    std::printf("after\n");
    std::fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    close(saved);
    close(file);
    CHECK(result);
    CHECK(folder.read("log") == "before 1 2 3\nafter\n");
}

TEST_CASE("signals do not disturb a save to a pipe that waits for its reader") {
    IN_NEW_PROCESS()
    const Scratch folder;
    const std::string path = folder.path("pipe");
    REQUIRE(mkfifo(path.c_str(), 0600) == 0);
    const std::vector many(100'000, 7);
    std::string text;
    std::thread reader = slow_reader(path, text);
    CHECK(cu::save_text(many, path));
    reader.join();
    CHECK(text.size() == 2 * many.size());
}

TEST_CASE("nor do they lose what was printed earlier to a full pipe") {
    IN_NEW_PROCESS()
    const Scratch folder;
    const std::string path = folder.path("pipe");
    REQUIRE(mkfifo(path.c_str(), 0600) == 0);
    const int file = open(path.c_str(), O_RDWR | O_NONBLOCK);
    const std::string filler(4096, '.');
    while (write(file, filler.data(), filler.size()) > 0) {
    }
    fcntl(file, F_SETFL, 0);
    std::string text;
    std::thread reader = slow_reader(path, text);
    CHECK(redirected(STDOUT_FILENO, file, [] {
        std::printf("before ");
        return cu::save_text(numbers, "/dev/stdout", 3);
    }));
    close(file);
    reader.join();
    CHECK(text.substr(text.rfind('.') + 1) == "before 1 2 3\n");
}

TEST_CASE("buffered output comes first, from any standard stream and under any name") {
    IN_NEW_PROCESS()
    std::ios::sync_with_stdio(false);
    const auto printed = [](int standard, const std::string& name, void (*print)()) {
        const Scratch folder;
        const int file = open(folder.path("log").c_str(), O_WRONLY | O_CREAT, 0600);
        CHECK(redirected(standard, file, [&] {
            print();
            return cu::save_text(numbers, name.empty() ? "/dev/fd/" + std::to_string(file) : name,
                                 3);
        }));
        close(file);
        return folder.read("log");
    };
    const std::string wanted = "before 1 2 3\n";
    CHECK(printed(1, "/dev/stdout", [] { std::cout << "before "; }) == wanted);
    CHECK(printed(1, "/dev/stdout", [] { std::wcout << L"before "; }) == wanted);
    CHECK(printed(2, "/dev/stderr", [] { std::clog << "before "; }) == wanted);
    CHECK(printed(1, "", [] { std::printf("before "); }) == wanted);
    CHECK(printed(1, "/proc/thread-self/fd/1", [] { std::printf("before "); }) == wanted);
}

TEST_CASE("buffered output for a closed pipe raises no signal either") {
    IN_NEW_PROCESS()
    signal(SIGPIPE, SIG_DFL);
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    close(ends[0]);
    const auto result = redirected(STDOUT_FILENO, ends[1], [] {
        std::printf("before ");
        return cu::save_text(numbers, "/dev/stdout");
    });
    CHECK(fails(result, ErrorKind::io, "Broken pipe"));
    close(ends[1]);
}
