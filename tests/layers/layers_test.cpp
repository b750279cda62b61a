// Checks the shape of the source, from the extracts that the build makes of it.
#include "harness.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <regex>
#include <set>

namespace {

constexpr auto layers = std::to_array<std::string_view>(
    {"std", "support", "error", "driver", "trace", "device", "tracking", "context", "stream",
     "memory", "kernel", "builtin", "transfer", "texture", "array", "file", "share", "workspace",
     "ferrocu"});

struct Import {
    std::string line;
    std::string by;
    std::string of;
};

std::vector<Import> imports() {
    std::vector<Import> found;
    std::ifstream file(test::built("tests/layers/imports.txt"));
    // "./memory/pool.cpp:import ferrocu.error;"
    for (std::string line; std::getline(file, line);) {
        std::smatch parts;
        REQUIRE(std::regex_search(line, parts,
                                  std::regex(R"(^\./(\w+)/.*import ferrocu\.(\w+)(\.\w+)?;)")));
        // A module may import its own submodules, and they it.
        if (parts[1] != parts[2]) {
            found.push_back({line, parts[1], parts[2]});
        }
    }
    return found;
}

std::size_t depth(const std::string& module) {
    const auto* found = std::ranges::find(layers, module);
    REQUIRE_MESSAGE(found != layers.end(), "no layer is named ", module);
    return static_cast<std::size_t>(found - layers.begin());
}

} // namespace

TEST_CASE("each module imports only those above it") {
    const auto all = imports();
    REQUIRE(all.size() > layers.size());
    for (const Import& each : all) {
        CHECK_MESSAGE(depth(each.of) < depth(each.by), each.line);
    }
}

TEST_CASE("import ferrocu passes on every public module but the driver") {
    std::set<std::string> exported;
    for (const Import& each : imports()) {
        if (each.by == "ferrocu") {
            CHECK_MESSAGE(each.line.find(":export ") != std::string::npos, each.line);
            exported.insert(each.of);
        }
    }
    std::set<std::string> wanted(layers.begin(), layers.end());
    for (const char* name : {"std", "support", "driver", "tracking", "builtin", "ferrocu"}) {
        wanted.erase(name);
    }
    CHECK(exported == wanted);
}

TEST_CASE("the manual names every function of ferrocu.h") {
    const std::string header = test::read_file(test::built("tests/layers/header.txt"));
    const std::string manual = test::read_file(test::built("tests/layers/manual.txt"));
    const std::regex function(R"(\bferrocu_(\w+)\()");
    const std::sregex_iterator first(header.begin(), header.end(), function);
    REQUIRE(first != std::sregex_iterator());
    for (auto each = first; each != std::sregex_iterator(); ++each) {
        const std::string name = (*each)[1];
        CHECK_MESSAGE(std::regex_search(manual, std::regex("`(ferrocu_)?" + name + "[(`]")), name);
    }
}

TEST_CASE("FERROCU_TRY is never where its return would leak") {
    const std::string report = test::read_file(test::built("tests/layers/try_source.txt"));
    CHECK_MESSAGE(
        std::regex_match(report, std::regex(R"(0 misplaced in \d{3,} files\nstatus 0\n)")), report);
}

TEST_CASE("the check of FERROCU_TRY finds the marked lines of a sample, and no others") {
    std::ifstream sample(test::built("tests/layers/sample.txt"));
    std::string wanted;
    int number = 0;
    int marked = 0;
    for (std::string line; std::getline(sample, line);) {
        ++number;
        if (const std::size_t mark = line.find("// in "); mark != std::string::npos) {
            ++marked;
            wanted += "tests/layers/try_sample.txt:" + std::to_string(number) +
                      ": FERROCU_TRY inside " + line.substr(mark + 6) +
                      " can leak: name the value first\n";
        }
    }
    CHECK(test::read_file(test::built("tests/layers/try_sample.txt")) ==
          wanted + std::to_string(marked) + " misplaced in 1 files\nstatus 1\n");
}
