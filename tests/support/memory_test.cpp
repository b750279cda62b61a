// The host's memory: how much there is, and where its pages go.
#include "machine.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <optional>

#include <ferrocu/support.hpp>

using namespace test;
using ferrocu::detail::bytes_not_resident;
using ferrocu::detail::HostPages;

namespace {

/// On a machine that has 1,024,000 bytes available.
std::size_t available_with(const std::string& groups, Files files) {
    files["/proc/meminfo"] = "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:    1000 kB";
    return ferrocu::detail::available_host_memory(Machine(groups, files).path());
}

HostPages pages_of(std::size_t bytes, std::size_t huge = 2 * mib) {
    return HostPages::map(bytes, huge).value_or(HostPages());
}

/// The policy that pages have after they were populated for node 0.
int policy_after_populating() {
    const HostPages pages = pages_of(64 * kib);
    pages.populate(0, 1);
    int policy = -1;
    syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, pages.data(), MPOL_F_ADDR);
    return policy;
}

} // namespace

TEST_CASE("the available memory is within the machine's and each cgroup's, less what is used") {
    CHECK(available_with("", {}) == 1'024'000);
    CHECK(available_with("0::/\n", {{"memory.max", "max"}}) == 1'024'000);
    CHECK(available_with("0::/\n", {{"memory.max", "5000000"}}) == 1'024'000);
    CHECK(available_with("0::/\n", {{"memory.max", "900"}, {"memory.current", "200"}}) == 700);
    CHECK(available_with("0::/\n", {{"memory.max", "900"}, {"memory.current", "950"}}) == 0);
    CHECK(available_with("0::/\n", {{"memory.max", "max"}, {"memory.high", "600"}}) == 600);
    CHECK(available_with("0::/job/rank\n", {{"job/rank/memory.max", "500"},
                                            {"job/rank/memory.current", "100"},
                                            {"job/memory.max", "2000"},
                                            {"job/memory.current", "1900"}}) == 100);
    CHECK(ferrocu::detail::available_host_memory("/nonexistent") > 1024 * gib);
}

TEST_CASE("a cgroup's cached files count as available, in both versions") {
    CHECK(available_with("0::/\n", {{"memory.max", "900"},
                                    {"memory.current", "900"},
                                    {"memory.stat", "anon 100\nfile 800\nshmem 300\n"
                                                    "inactive_file 400\nactive_file 100"}}) == 500);
    CHECK(available_with("4:memory:/job\n",
                         {{"memory/memory.limit_in_bytes", "9223372036854771712"},
                          {"memory/job/memory.limit_in_bytes", "900"},
                          {"memory/job/memory.usage_in_bytes", "800"},
                          {"memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 50"}}) ==
          150);
}

TEST_CASE("pages are aligned and shared out by the system's huge page, whatever its size") {
    const HostPages large = pages_of(512 * mib, 512 * mib);
    CHECK(reinterpret_cast<std::uintptr_t>(large.data()) % (512 * mib) == 0);
    CHECK(large.step() == 512 * mib);
    const HostPages small = pages_of(32 * mib, 512 * mib);
    CHECK(reinterpret_cast<std::uintptr_t>(small.data()) % (2 * mib) == 0);
    CHECK(small.step() == 2 * mib);

    const std::string size = read_file("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    CHECK(ferrocu::detail::host_huge_page_size() == (size.empty() ? 2 * mib : std::stoul(size)));
}

TEST_CASE("no two threads fault on one huge page") {
    IN_NEW_PROCESS()
    const HostPages pages = pages_of(32 * mib, 16 * mib);
    pages.populate(std::nullopt, 8, 16 * mib);
    CHECK(ferrocu::detail::worker_count() == 0);
    CHECK(bytes_not_resident(pages.data(), pages.size()) == 16 * mib);
    pages.populate(std::nullopt, 8);
    CHECK(ferrocu::detail::worker_count() == 1);
    CHECK(bytes_not_resident(pages.data(), pages.size()) == 0);
}

TEST_CASE("pages prefer the GPU's node, unless the user has chosen a memory policy") {
    IN_NEW_PROCESS()
    const unsigned long node_0 = 1;
    if (syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &node_0, 64UL) != 0) {
        SKIP("needs memory policies");
    }
    // With no policy of their own, they follow the thread's.
    CHECK(policy_after_populating() != MPOL_PREFERRED);
    REQUIRE(syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0UL) == 0);
    CHECK(policy_after_populating() == MPOL_PREFERRED);
}

TEST_CASE("pages that were moved from are empty") {
    HostPages pages = pages_of(4 * mib);
    const HostPages taken = std::move(pages);
    pages.populate(0, 4); // NOLINT(bugprone-use-after-move)
    CHECK(pages.size() == 0);
    CHECK(taken.size() == 4 * mib);
}
