#include "harness.hpp"

#include <fstream>

// The build follows the links, because a bundle has no source tree.
TEST_CASE("every relative link in the README and the manual leads somewhere") {
    std::ifstream report(test::built("tests/examples/links.txt"));
    REQUIRE(report.is_open());
    for (std::string line; std::getline(report, line);) {
        CHECK_MESSAGE(line.starts_with("ok "), line);
    }
}
