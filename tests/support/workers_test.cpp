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

TEST_CASE("a long job comes to the fewest helpers that keep up, from above and from below") {
    for (const double busy : {0.3, 3.9, 8.5, 20.0}) {
        for (unsigned helpers : {1U, 15U}) {
            INFO("work for ", busy, " helpers, starting with ", helpers);
            double mean = 0;
            for (int round = 0; round < 30; ++round) {
                helpers =
                    ferrocu::detail::helpers_needed(helpers, std::max(helpers - busy, 0.0), 15);
                REQUIRE((helpers >= 1 && helpers <= 15));
                mean += round >= 10 ? helpers / 20.0 : 0;
            }
            CHECK(mean >= std::min(busy, 14.99));
            CHECK(mean <= busy + 1.4);
        }
    }
}

TEST_CASE("helpers that mostly wait are sent away, and come back when all are wanted") {
    using ferrocu::detail::WorkerShare;
    IN_NEW_PROCESS()
    struct Trickle final : ferrocu::detail::Job {
        Step step() noexcept override {
            thread_local unsigned looks = 0;
            return ++looks % 50 == 0 ? Step::worked : Step::starved;
        }
    };
    const auto job = std::make_shared<Trickle>();
    WorkerShare workers(job, ferrocu::detail::start_workers(6), 8);
    const auto comes_to = [&](WorkerShare::Need need, unsigned least, unsigned most) {
        workers.want(6, need);
        for (int round = 0; round < 20'000; ++round) {
            workers.request();
            std::this_thread::sleep_for(std::chrono::microseconds(500));
            if (const unsigned busy = ferrocu::detail::busy_workers();
                busy >= least && busy <= most) {
                return true;
            }
        }
        return false;
    };
    CHECK(comes_to(WorkerShare::Need::all, 6, 6));
    CHECK(comes_to(WorkerShare::Need::fewest, 1, 3));
    CHECK(comes_to(WorkerShare::Need::all, 6, 6));
    workers.want(0, WorkerShare::Need::all);
    workers.request();
}
