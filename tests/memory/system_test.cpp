// Pinned memory and the system: its limits, files and fork.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probes.hpp"

using namespace test;
using cu::detail::bytes_not_resident;

namespace {

using Pinned = cu::PinnedBuffer<std::uint8_t>;

/// Shows this process a made-up cgroup. It must have no other thread yet.
bool enter_cgroup(const Scratch& files) {
    const auto cover = [&](const std::string& name, const std::string& text) {
        return mount(files.write(name, text).c_str(), ("/proc/self/" + name).c_str(), "", MS_BIND,
                     nullptr) == 0;
    };
    return (unshare(CLONE_NEWNS) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0) &&
           mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0 && cover("cgroup", "0::/job\n") &&
           cover("mountinfo", "30 1 0:26 / " + files.path() + " rw - cgroup2 cgroup2 rw\n");
}

std::span<std::uint8_t> map(std::size_t bytes, int protection, int flags, int file = -1) {
    void* pages = mmap(nullptr, bytes, protection, flags, file, 0);
    REQUIRE(pages != MAP_FAILED);
    return {static_cast<std::uint8_t*>(pages), bytes};
}

bool holds_in_child(const std::function<bool()>& condition) {
    const pid_t child = fork();
    if (child == 0) {
        _exit(condition() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
}

bool reads_as(std::span<const std::uint8_t> bytes, std::uint8_t value) {
    return bytes[0] == value && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
}

bool can_wipe_on_fork() {
    const auto page = map(64 * kib, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    const bool can = madvise(page.data(), page.size(), MADV_WIPEONFORK) == 0;
    munmap(page.data(), page.size());
    return can;
}

} // namespace

TEST_CASE("pinning more than the cgroup allows is out of memory") {
    IN_NEW_PROCESS()
    const Scratch files;
    if (!enter_cgroup(files)) {
        SKIP("needs a mount namespace");
    }
    files.write("job/memory.max", std::to_string(64 * mib));
    files.write("job/memory.current", std::to_string(40 * mib));
    const auto cache = must(cu::Allocator::standard(context(), cu::MemoryKind::pinned));
    CHECK(fails(Pinned::allocate(context(), 32 * mib), Kind::out_of_memory, "32 MiB of pinned"));
    CHECK(cache.usage().reserved == 0);
    CHECK(Pinned::allocate(context(), 20 * mib).has_value());

    const auto own = map(32 * mib, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    CHECK(fails(cu::Registration<std::uint8_t>::create(context(), own), Kind::out_of_memory,
                "24 MiB available on the host"));
    // Pages that are in memory are counted already.
    std::memset(own.data(), 1, own.size());
    CHECK(cu::Registration<std::uint8_t>::create(context(), own).has_value());

    // With no room for a ring or a cached buffer, a pageable copy still works.
    files.write("job/memory.current", std::to_string(64 * mib));
    CHECK(fails(Pinned::allocate(context(), mib), Kind::out_of_memory));
    auto device = must(cu::DeviceBuffer<std::uint8_t>::allocate(context(), 4 * mib));
    must(cu::copy(own.first(4 * mib), device));
    CHECK(reads_as(contents(device), 1));
    CHECK(cu::staging_usage().pinned_bytes == 0);
}

TEST_CASE("a private read-only mapping of a file is refused before the driver sees it") {
    // If it were not, a real driver would hang.
    SIMULATOR_ONLY()
    using Registered = cu::Registration<const std::uint8_t>;
    const Scratch files;
    const int file = open(files.write("data", std::string(128 * kib, 'x')).c_str(), O_RDONLY);
    const auto whole = map(128 * kib, PROT_READ, MAP_PRIVATE, file);
    const auto tail = map(128 * kib, PROT_READ | PROT_WRITE, MAP_PRIVATE, file);
    REQUIRE(mprotect(&tail[64 * kib], 64 * kib, PROT_READ) == 0);
    static constexpr std::array<std::uint8_t, 4> constants{1, 2, 3, 4};
    const std::array<std::span<const std::uint8_t>, 4> ranges{whole, whole.subspan(99, 1),
                                                              tail.first(64 * kib + 1), constants};
    for (const auto range : ranges) {
        CHECK(calls_in("cuMemHostRegister", [&] {
                  CHECK(fails(Registered::create(context(), range), Kind::invalid_argument,
                              "MAP_SHARED"));
              }) == 0);
    }
    CHECK(Registered::create(context(), tail.first(64 * kib)).has_value());
    const auto shared = map(128 * kib, PROT_READ, MAP_SHARED, file);
    CHECK(Registered::create(context(), shared).has_value());
    CHECK(fails(cu::Registration<std::uint8_t>::create(context(), shared), Kind::invalid_argument,
                "not all writable"));
    for (const auto mapping : {whole, tail, shared}) {
        munmap(mapping.data(), mapping.size());
    }
    close(file);
}

TEST_CASE("a forked child gets the live pinned buffers, and not the idle cache") {
    if (!can_wipe_on_fork()) {
        SKIP("needs MADV_WIPEONFORK");
    }
    IN_NEW_PROCESS()
    auto dropped = must(Pinned::allocate(context(), 16 * mib));
    const std::span<std::uint8_t> cached(dropped.data(), dropped.size());
    std::memset(cached.data(), 1, cached.size());
    dropped = {};
    const auto absent = [&] { return bytes_not_resident(cached.data(), cached.size()); };
    REQUIRE(absent() == 0);
    CHECK(holds_in_child([&] { return absent() == 16 * mib; }));

    // The memory that was left out is reused, beside some that stays idle.
    auto live = must(Pinned::allocate(context(), 3 * mib));
    REQUIRE(static_cast<std::size_t>(live.data() - cached.data()) < cached.size());
    std::memset(live.data(), 2, live.size());
    auto large = must(Pinned::allocate(context(), 17 * mib));
    std::memset(large.data(), 3, large.size());
    auto unused = must(Pinned::allocate(context(), 4 * mib));
    CHECK(holds_in_child([&] {
        const bool is_idle_left_out = absent() >= 8 * mib;
        std::memset(unused.data(), 4, unused.size());
        return is_idle_left_out && reads_as(live, 2) && reads_as(large, 3) &&
               holds_in_child([&] { return reads_as(unused, 4); });
    }));
    CHECK(absent() == 0);
    auto device = must(cu::DeviceBuffer<std::uint8_t>::allocate(context(), live.size()));
    std::memset(live.data(), 5, live.size());
    must(cu::copy(live, device));
    CHECK(reads_as(contents(device), 5));
}

TEST_CASE(
    "a forked child gets what the library wrote to pinned memory whose address was not taken") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    auto buffer = must(Pinned::allocate(context(), 4 * mib));
    must(cu::copy(stream, must(cu::upload(stream, std::vector<std::uint8_t>(4 * mib, 7))), buffer));
    must(stream.synchronize());
    auto vector = must(cu::PinnedVector<std::uint8_t>::allocate(stream));
    must(vector.append(std::vector<std::uint8_t>(8 * mib, 8)));
    CHECK(holds_in_child([&] { return reads_as(buffer, 7) && reads_as(vector, 8); }));
}

TEST_CASE("a forked child gets a pinned buffer whose context was destroyed") {
    ON_MACHINE()
    CUcontext foreign = foreign_context();
    auto buffer = must(Pinned::allocate(must(cu::Context::borrow(foreign)), 4 * mib));
    std::memset(buffer.data(), 6, buffer.size());
    must(api().ctx_destroy(foreign));
    CHECK(holds_in_child([&] { return reads_as(buffer, 6); }));
}

TEST_CASE("the staging rings are left out of a fork") {
    ON_MACHINE("FERROCU_STAGING=1")
    const auto left_out = [] {
        std::size_t kilobytes = 0;
        std::size_t size = 0;
        for (const auto& line : cu::detail::split_at(read_file("/proc/self/smaps"), "\n")) {
            size = line.starts_with("Size:") ? std::stoul(line.substr(5)) : size;
            kilobytes += line.starts_with("VmFlags:") && line.find(" dc") != line.npos ? size : 0;
        }
        return kilobytes * kib;
    };
    auto device = must(cu::DeviceBuffer<std::uint8_t>::allocate(context(), 3 * mib));
    const std::size_t before = left_out();
    must(cu::copy(std::vector<std::uint8_t>(3 * mib), device));
    REQUIRE(cu::staging_usage().pinned_bytes > 0);
    CHECK(left_out() - before == cu::staging_usage().pinned_bytes);
}
