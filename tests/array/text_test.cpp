// Formatting and saving.
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <limits>
#include <locale>
#include <random>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

constexpr std::array small{1, 2, 3};

struct Pair {
    int key;
    char tag;
};

template <class M>
concept Formats = requires(M memory) { cu::format_columns(memory); };
static_assert(Formats<std::vector<int>> && !Formats<std::vector<Pair>>);
static_assert(!cu::detail::ElementFormat<const char*, std::vector<int>>);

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
    CHECK(must(cu::format_columns(small)) == "0: 1 2 3\n");
    must(cu::save_text(small, folder.path("a"), 2));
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
