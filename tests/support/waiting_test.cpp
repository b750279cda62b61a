#include "harness.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include <ferrocu/support.hpp>

using namespace std::chrono_literals;
using ferrocu::detail::BiasedLock;
using ferrocu::detail::Signal;

TEST_CASE("a biased lock excludes other threads, each time that it has become biased") {
    if ((syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) & MEMBARRIER_CMD_PRIVATE_EXPEDITED) ==
        0) {
        SKIP("needs membarrier");
    }
    BiasedLock::enable();
    BiasedLock lock;
    // Not atomic, so that an update is lost if two threads are ever inside.
    volatile long total = 0;
    const auto add = [&] {
        const std::scoped_lock held(lock);
        total = total + 1;
    };
    constexpr long visits = 30;
    std::atomic<long> visited = 0;
    long own = 0;
    {
        const std::jthread visitor([&] {
            for (; visited < visits; ++visited) {
                while (!lock.is_biased()) {
                    std::this_thread::yield();
                }
                add();
            }
        });
        for (; visited < visits; ++own) {
            add();
        }
    }
    CHECK(total == own + visits);
}

TEST_CASE("a lock that two threads take in turn is not biased") {
    BiasedLock::enable();
    BiasedLock lock;
    const auto use = [&] {
        for (int i = 0; i < 10'000; ++i) {
            const std::scoped_lock held(lock);
        }
    };
    use();
    std::jthread(use).join();
    use();
    CHECK_FALSE(lock.is_biased());
}

TEST_CASE("a signal wakes a sleeper, and a sleep can end by itself") {
    Signal signal;
    const auto seen = signal.count();
    const auto start = std::chrono::steady_clock::now();
    signal.wait(seen, 2ms);
    CHECK(std::chrono::steady_clock::now() - start >= 2ms);
    const std::jthread sleeper([&] { signal.wait(seen); });
    std::this_thread::sleep_for(2ms);
    signal.notify();
    CHECK(signal.count() != seen);
    signal.wait(seen);
}
