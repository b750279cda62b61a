// Formatting and saving.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <locale>
#include <random>
#include <stdexcept>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;
namespace fs = std::filesystem;

namespace {

constexpr std::array three{1, 2, 3};

struct Pair {
    int key;
    char tag;
};

template <class M>
concept Formats = requires(M memory) { cu::format_columns(memory); };
static_assert(Formats<std::vector<int>> && !Formats<std::vector<Pair>>);
static_assert(!cu::detail::ElementFormat<const char*, std::vector<int>>);

std::ptrdiff_t files_in(const Scratch& folder) {
    return std::distance(fs::directory_iterator(folder.path()), {});
}

/// Saves special and random values from the GPU, and reads them with `parse`.
template <class T, class Bits, class Parse>
void check_exact(const Parse& parse) {
    using Limits = std::numeric_limits<T>;
    std::vector<T> values{0,
                          -T{0},
                          T(0.1),
                          T(7.038531e-26F),
                          T(-7.038531e-26F),
                          Limits::max(),
                          Limits::min(),
                          Limits::denorm_min(),
                          Limits::infinity(),
                          -Limits::infinity(),
                          Limits::quiet_NaN()};
    std::mt19937_64 random(1);
    while (values.size() < 20'000) {
        values.push_back(std::bit_cast<T>(static_cast<Bits>(random())));
    }
    const Scratch folder;
    const auto stream = new_stream();
    must(cu::save_text(stream, must(cu::upload(stream, values)), folder.path("a"), 3));
    std::string text = folder.read("a");
    char* at = text.data();
    int wrong = 0;
    for (const T value : values) {
        const auto read = static_cast<T>(parse(at, &at));
        const bool is_same = std::isnan(value)
                                 ? std::isnan(read)
                                 : std::bit_cast<Bits>(read) == std::bit_cast<Bits>(value);
        wrong += is_same ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(std::string(at) == "\n");
}

} // namespace

TEST_CASE("columns line up under their indices") {
    const auto stream = new_stream();
    const auto device = must(cu::upload(stream, std::array{1, -20, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
    CHECK(must(cu::format_columns(stream, device, {.columns = 5})) == " 0:   1 -20   3   4   5\n"
                                                                      " 5:   6   7   8   9  10\n"
                                                                      "10:  11\n");
    CHECK(must(cu::format_columns(must(device.slice(9)))) == "0: 10 11\n");
    CHECK(must(cu::format_columns(must(device.slice(11)))).empty());
    CHECK(must(cu::format_columns(std::array{0.5, 1e100}, {1, false})) == "   0.5\n1e+100\n");
    CHECK(must(cu::format_columns(std::array<std::int8_t, 2>{-128, 65})) == "0: -128   65\n");
    CHECK(must(cu::format_columns(std::array{UINT64_MAX})) == "0: 18446744073709551615\n");
    CHECK(fails(cu::format_columns(device, {.columns = 0}), ErrorKind::invalid_argument, "column"));
}

TEST_CASE("a custom format sees the element, or its index too") {
    const auto stream = new_stream();
    const auto pairs = must(cu::upload(stream, std::array{Pair{7, 'a'}, Pair{10, '%'}}));
    const auto show = [](const Pair& pair) { return std::to_string(pair.key) + pair.tag + "n"; };
    CHECK(must(cu::format_columns(stream, pairs, {}, show)) == "0:  7an 10%n\n");
    const auto by_index = [](std::size_t index, const Pair&) { return index == 0 ? "µ" : "ms"; };
    CHECK(must(cu::format_columns(pairs, {.indices = false}, by_index)) == " µ ms\n");
}

TEST_CASE("text on the host needs no driver") {
    IN_NEW_PROCESS("FERROCU_DRIVER=/nonexistent")
    const Scratch folder;
    CHECK(must(cu::format_columns(three)) == "0: 1 2 3\n");
    must(cu::save_text(three, folder.path("a"), 2));
    CHECK(folder.read("a") == "1 2\n3\n");
    must(cu::save_text(std::vector<float>(), folder.path("a")));
    CHECK(folder.read("a").empty());
}

TEST_CASE("saved floats read back exactly") {
    check_exact<float, std::uint32_t>(strtof);
    check_exact<float, std::uint32_t>(strtod);
    check_exact<double, std::uint64_t>(strtod);
}

TEST_CASE("the locale plays no part") {
    struct German : std::numpunct<char> {
        char do_decimal_point() const override { return ','; }
        std::string do_grouping() const override { return "\3"; }
    };
    const auto before = std::locale::global(std::locale(std::locale::classic(), new German));
    std::setlocale(LC_NUMERIC, "de_DE.UTF-8");
    const auto text = cu::format_columns(std::array{12345.5});
    std::locale::global(before);
    CHECK(must(text) == "0: 12345.5\n");
}

TEST_CASE("an array is saved whole across the chunks that it is fetched in") {
    using Row = std::array<int, 25>;
    std::vector<Row> rows(25'000);
    std::string expected;
    const auto show = [](const Row& row) {
        return std::to_string(row.back()) + std::string(50, '.');
    };
    for (std::size_t i = 0; i < rows.size(); ++i) {
        rows[i].back() = static_cast<int>(i);
        expected += show(rows[i]) + (i % 2 == 0 ? " " : "\n");
    }
    const Scratch folder;
    must(cu::save_text(must(cu::upload(new_stream(), rows)), folder.path("a"), 2, show));
    CHECK((folder.read("a") == expected));
}

TEST_CASE("a failed save keeps the old file and leaves no other") {
    const Scratch folder;
    const std::string path = folder.write("a", "old");
    const auto stale = must(cu::DeviceBuffer<int>::allocate(context(), 1)).span();
    CHECK(fails(cu::save_text(stale, path), ErrorKind::expired, path));
    const auto refuse = [](int) -> std::string { throw std::runtime_error("no text"); };
    CHECK(fails(cu::save_text(three, path, 1, refuse), ErrorKind::other, "no text"));
    CHECK(fails(cu::save_text(three, path, 0), ErrorKind::invalid_argument));
    CHECK(folder.read("a") == "old");
    CHECK(files_in(folder) == 1);
}

TEST_CASE("a write that fails half way is reported") {
    IN_NEW_PROCESS()
    const Scratch folder;
    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit limit{1000, before.rlim_max};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    const std::vector many(5000, 1.5);
    CHECK(fails(cu::save_text(many, folder.write("a", "old")), ErrorKind::io, "File too large"));
    CHECK(fails(cu::save_text(many, folder.path("b")), ErrorKind::io));
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK(folder.read("a") == "old");
    CHECK(files_in(folder) == 1);
}

TEST_CASE("a path that cannot be written is reported with the reason") {
    const Scratch folder;
    CHECK(fails(cu::save_text(three, folder.path() + "/no/a"), ErrorKind::io, "No such file"));
    CHECK(fails(cu::save_text(three, folder.path()), ErrorKind::io, "Is a directory"));
    CHECK(
        fails(cu::save_text(three, folder.write("a", "") + "/"), ErrorKind::io, "Not a directory"));
    CHECK(fails(cu::save_text(three, ""), ErrorKind::invalid_argument));
    CHECK(fails(cu::save_text(three, folder.path("b") + '\0' + "c"), ErrorKind::invalid_argument));
    fs::create_symlink("loop", folder.path("loop"));
    CHECK(fails(cu::save_text(three, folder.path("loop")), ErrorKind::io, "Too many levels"));
    CHECK(files_in(folder) == 2);
    CHECK(cu::save_text(three, folder.path(std::string(255, 'x'))));
}

TEST_CASE("links are followed, and permissions are kept") {
    const Scratch folder;
    const auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
    fs::permissions(folder.write("data/old", "old"), mode);
    for (const std::string name : {"old", "new"}) {
        fs::create_symlink("data/" + name, folder.path(name));
        must(cu::save_text(three, folder.path(name)));
        CHECK(fs::is_symlink(folder.path(name)));
        CHECK(folder.read("data/" + name) == "1\n2\n3\n");
    }
    CHECK(fs::status(folder.path("old")).permissions() == mode);
    CHECK(fs::status(folder.path("new")).permissions() ==
          fs::status(folder.write("usual", "")).permissions());
}

TEST_CASE("a named pipe is written to, and not replaced") {
    const Scratch folder;
    const std::string path = folder.path("pipe");
    REQUIRE(mkfifo(path.c_str(), 0600) == 0);
    const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK);
    must(cu::save_text(three, path, 3));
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
    CHECK(fails(cu::save_text(three, "/dev/fd/" + std::to_string(ends[1])), ErrorKind::io,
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
    const auto result = cu::save_text(three, "/dev/stdout", 3);
    std::printf("after\n");
    std::fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    close(saved);
    close(file);
    CHECK(result);
    CHECK(folder.read("log") == "before 1 2 3\nafter\n");
}
