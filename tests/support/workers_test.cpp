#include "threads.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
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

TEST_CASE("workers that a low-priority thread started are replaced when a better one needs them") {
    IN_NEW_PROCESS()
    const int own = getpriority(PRIO_PROCESS, 0);
    if (own == 19 || sched_getscheduler(0) != SCHED_OTHER) {
        SKIP("needs a normal priority");
    }
    const auto start_at_19 = [] {
        std::thread([] {
            CHECK(setpriority(PRIO_PROCESS, 0, 19) == 0);
            CHECK(ferrocu::detail::start_workers(3) == 3);
        }).join();
    };
    const auto three_at = [](int nice) {
        return await_workers(3, [=](pid_t worker) {
            return getpriority(PRIO_PROCESS, static_cast<id_t>(worker)) == nice;
        });
    };
    start_at_19();
    CHECK(three_at(19).size() == 3);
    CHECK(populates(2));
    const auto replaced = three_at(own);
    CHECK(replaced.size() == 3);

    start_at_19();
    CHECK(populates(4));
    CHECK(three_at(own) == replaced);
    CHECK(worker_count() == 3);
}

TEST_CASE("so are those that a thread of the idle policy started") {
    IN_NEW_PROCESS()
    bool is_idle = false;
    std::thread([&] {
        const sched_param none{};
        is_idle = sched_setscheduler(0, SCHED_IDLE, &none) == 0;
        CHECK(ferrocu::detail::start_workers(1) == 1);
    }).join();
    if (!is_idle) {
        SKIP("needs the idle policy");
    }
    CHECK(ferrocu::detail::start_workers(1) == 1);
    CHECK(await_workers(1, [](pid_t worker) {
              return sched_getscheduler(worker) == sched_getscheduler(0);
          }).size() == 1);
}
