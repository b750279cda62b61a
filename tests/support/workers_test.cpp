#include "harness.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include <ferrocu/support.hpp>

using namespace test;
using ferrocu::detail::HostPages;
using ferrocu::detail::worker_count;

namespace {

/// Whether fresh pages are all in memory after `populate`, and none was before.
bool populates(unsigned threads) {
    const HostPages pages = HostPages::map(16 * mib + 1).value_or(HostPages());
    const auto count_resident = [&] {
        std::vector<unsigned char> flags(pages.size() / ferrocu::detail::host_page_size());
        mincore(pages.data(), pages.size(), flags.data());
        return static_cast<std::size_t>(
            std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1U) != 0; }));
    };
    const std::size_t before = count_resident();
    pages.populate(std::nullopt, threads);
    return before == 0 && count_resident() * ferrocu::detail::host_page_size() > 16 * mib;
}

} // namespace

TEST_CASE("pages are faulted in by the workers, within the limit on threads") {
    IN_NEW_PROCESS()
    CHECK(populates(1));
    CHECK(worker_count() == 0);
    CHECK(populates(3));
    CHECK(populates(3));
    CHECK(worker_count() == 2);
}

TEST_CASE("a forked child starts workers of its own") {
    IN_NEW_PROCESS()
    REQUIRE(populates(3));
    const pid_t child = fork();
    if (child == 0) {
        _exit(worker_count() == 0 && populates(2) && worker_count() == 1 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
}
