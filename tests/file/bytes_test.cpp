// Files as bytes.
#include "files.hpp"

using namespace test;

namespace {

/// Both sides of each size at which the route changes.
constexpr std::array telling_sizes{std::size_t{1}, 4 * kib + 1,     256 * kib,   768 * kib - 1,
                                   768 * kib,      2 * mib + 12345, 35 * mib + 7};

void expect_round_trip(const cu::Stream& stream, auto&& memory) {
    CAPTURE(memory.size());
    const Scratch folder;
    const std::string text = noise_text(memory.size() + 100, memory.size());
    must(cu::read_file(stream, folder.write("in", text), memory, 37));
    std::string arrived(memory.size(), '\0');
    if constexpr (cu::GpuMemory<decltype(memory)>) {
        arrived = text_in(memory);
    } else {
        arrived.assign(memory.begin(), memory.end());
    }
    CHECK((arrived == text.substr(37, memory.size())));
    must(cu::write_file(stream, memory, folder.path("out")));
    CHECK((folder.read("out") == arrived));
}

/// The share of a file's pages that are in the cache.
double cached_share(const std::string& path, bool evicts) {
    const int file = open(path.c_str(), O_RDONLY);
    const auto size = static_cast<std::size_t>(lseek(file, 0, SEEK_END));
    if (evicts) {
        fsync(file);
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    }
    void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
    std::vector<unsigned char> pages(cu::detail::divide_up(size, cu::detail::host_page_size()), 1);
    mincore(data, size, pages.data());
    munmap(data, size);
    close(file);
    return static_cast<double>(std::ranges::count_if(pages, [](auto page) { return page & 1U; })) /
           static_cast<double>(pages.size());
}

std::size_t resident_bytes() {
    const std::string status = cu::detail::read_system_file("/proc/self/status");
    return cu::detail::parse_number(cu::detail::word_after(status, "VmHWM:")).value_or(0) * kib;
}

} // namespace

TEST_CASE("a range of a file goes to device memory of any size, and back") {
    const auto stream = new_stream();
    for (const std::size_t size : telling_sizes) {
        auto buffer = must(cu::DeviceBuffer<char>::allocate(stream, size + 3));
        expect_round_trip(stream, must(buffer.slice(3)));
    }
}

TEST_CASE("files go to every other kind of memory, and back") {
    const auto stream = new_stream();
    for (const std::size_t size : {std::size_t{100}, 5 * mib + 1}) {
        expect_round_trip(stream, must(cu::PinnedBuffer<char>::allocate(context(), size)));
        expect_round_trip(stream, must(cu::ManagedBuffer<char>::allocate(context(), size)));
        expect_round_trip(stream, must(cu::DeviceVector<char>::allocate(stream, size)));
        expect_round_trip(stream, must(cu::HostArray<char>::allocate(size)));
        std::vector<char> own(size);
        expect_round_trip(stream, must(cu::Registration<char>::create(context(), own)));
    }
}

TEST_CASE("files need neither workers nor a ring") {
    const auto stream = new_stream();
    for (const unsigned threads : {0U, 1U}) {
        cu::set_staging_limit(threads);
        expect_round_trip(stream, must(cu::DeviceBuffer<char>::allocate(stream, 9 * mib + 1)));
    }
    cu::set_staging_limit(std::nullopt);
}

TEST_CASE("a file is written in order while a burst's workers are awake") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string text = noise_text(6 * mib);
    auto buffer = on_device(stream, text);
    for (int round = 0; round < 10; ++round) {
        for (int i = 0; i < 3; ++i) {
            must(cu::copy(stream, text, buffer));
        }
        must(cu::write_file(stream, buffer, folder.path("out")));
        CHECK((folder.read("out") == text));
    }
}

TEST_CASE("a read comes after the earlier work on its memory, on any stream") {
    const auto stream = new_stream();
    const auto other = new_stream();
    const Scratch folder;
    const std::string text = noise_text(mib);
    const std::string path = folder.write("in", text);
    const auto check = [&](auto memory) {
        must(cu::read_file(stream, path, memory));
        const Gate gate(other);
        must(cu::fill(other, memory, 'x'));
        const OpenSoon opening(gate);
        must(cu::read_file(stream, path, memory));
        CHECK((text_in(memory) == text));
    };
    check(must(cu::DeviceBuffer<char>::allocate(stream, mib)));
    check(must(cu::PinnedBuffer<char>::allocate(context(), mib)));
}

TEST_CASE("a write comes after the earlier work on its memory, on any stream") {
    const auto stream = new_stream();
    const auto other = new_stream();
    const Scratch folder;
    const auto check = [&](auto memory) {
        must(cu::fill(stream, memory, 'o'));
        must(cu::write_file(stream, memory, folder.path("out")));
        const Gate gate(other);
        must(cu::fill(other, memory, 'n'));
        const OpenSoon opening(gate);
        must(cu::write_file(stream, memory, folder.path("out")));
        CHECK((folder.read("out") == std::string(mib, 'n')));
    };
    check(must(cu::DeviceBuffer<char>::allocate(stream, mib)));
    check(must(cu::PinnedBuffer<char>::allocate(context(), mib)));
}

TEST_CASE("a read comes after a callback that writes the file") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string path = folder.write("in", "old");
    auto buffer = must(cu::DeviceBuffer<char>::allocate(stream, 3));
    must(cu::read_file(stream, path, buffer));
    const Gate gate(stream);
    must(stream.call([&] { folder.write("in", "new"); }));
    const OpenSoon opening(gate);
    must(cu::read_file(stream, path, buffer));
    CHECK(text_in(buffer) == "new");
}

TEST_CASE("load_file gives all of a file or a pipe, of any size") {
    const auto stream = new_stream();
    const Scratch folder;
    for (const std::size_t size :
         {std::size_t{0}, std::size_t{12}, 64 * kib, 64 * kib + 4, 20 * mib + 4}) {
        CAPTURE(size);
        const std::string text = noise_text(size);
        CHECK((text_in(must(cu::load_file<float>(stream, folder.write("in", text)))) == text));
        CHECK((text_in(must(cu::load_file(stream, FedPipe(text).path()))) == text));
    }
    using Triple = std::array<char, 3>;
    const std::string triples = noise_text(sizeof(Triple) * 100'001);
    CHECK((text_in(must(cu::load_file<Triple>(stream, FedPipe(triples).path()))) == triples));
    // It says that it is empty.
    CHECK(text_in(must(cu::load_file(stream, "/proc/self/cmdline"))) ==
          read_file("/proc/self/cmdline"));
}

TEST_CASE("load_file refuses a part of an element") {
    const auto stream = new_stream();
    const Scratch folder;
    for (const std::size_t size : {std::size_t{5}, mib + 1}) {
        const std::string cause = std::to_string(size) + " bytes are not a whole number";
        CHECK(fails(cu::load_file<int>(stream, folder.write("in", noise_text(size))), Kind::io,
                    cause));
        CHECK(fails(cu::load_file<int>(stream, FedPipe(noise_text(size)).path()), Kind::io, cause));
    }
}

TEST_CASE("a pipe gives only the bytes that are asked for, and can be skipped through") {
    const auto stream = new_stream();
    const std::string text = noise_text(7 * mib);
    const FedPipe pipe(text);
    auto buffer = must(cu::DeviceBuffer<char>::allocate(stream, 3 * mib));
    must(cu::read_file(stream, pipe.path(), buffer, 100'000));
    CHECK((text_in(buffer) == text.substr(100'000, 3 * mib)));
    must(cu::read_file(stream, pipe.path(), buffer));
    CHECK((text_in(buffer) == text.substr(100'000 + 3 * mib, 3 * mib)));
    CHECK(fails(cu::read_file(stream, pipe.path(), buffer), Kind::io,
                "it ends at byte " + std::to_string(mib - 100'000)));
}

TEST_CASE("a named pipe joins a write to a read") {
    const auto stream = new_stream();
    const Scratch folder;
    REQUIRE(mkfifo(folder.path("pipe").c_str(), 0600) == 0);
    const std::string text = noise_text(5 * mib + 1);
    const auto sent = on_device(stream, text);
    cu::Result<> written;
    std::jthread writer([&] { written = cu::write_file(stream, sent, folder.path("pipe")); });
    CHECK((text_in(must(cu::load_file(new_stream(), folder.path("pipe")))) == text));
    writer.join();
    must(written);
}

TEST_CASE("a file that cannot give the bytes is named, and the memory is left alone") {
    const auto stream = new_stream();
    const Scratch folder;
    auto buffer = on_device(stream, "0123456789");
    const std::string path =
        folder.write(std::string(200, 'd') + "/" + std::string(200, 'f'), "short");
    CHECK(fails(cu::read_file(stream, path, buffer), Kind::io,
                path + "\": it is cut short: it ends at byte 5, and should reach 10"));
    CHECK(fails(cu::read_file(stream, path, buffer, 1000), Kind::io, "should reach 1010"));
    CHECK(fails(cu::read_file(stream, folder.write("empty", ""), buffer), Kind::io,
                "ends at byte 0"));
    CHECK(
        fails(cu::read_file(stream, folder.path("absent"), buffer), Kind::io, "absent\": No such"));
    CHECK(fails(cu::read_file(stream, folder.path(), buffer), Kind::io, "Is a directory"));
    CHECK(fails(cu::read_file(stream, "", buffer), Kind::invalid_argument, "not a file name"));
    CHECK(fails(cu::read_file(stream, path, buffer, ~0ULL), Kind::invalid_argument, "no file has"));
    CHECK(text_in(buffer) == "0123456789");
}

TEST_CASE("an I/O error has the path and the offset") {
    const auto stream = new_stream();
    auto buffer = must(cu::DeviceBuffer<char>::allocate(stream, 3 * mib));
    // No process has memory at so low an address.
    const auto read = cu::read_file(stream, "/proc/self/mem", buffer, 16);
    CHECK(fails(read, Kind::io, "\"/proc/self/mem\": "));
    if (read.error().message().find("denied") == std::string::npos) {
        CHECK(fails(read, Kind::io, " at byte 16"));
    }
}

TEST_CASE("a file that shrinks while it is read is an error, and the engine goes on") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string path = folder.write("in", noise_text(40 * mib));
    auto buffer = must(cu::DeviceBuffer<char>::allocate(stream, 40 * mib));
    // The size has been checked by the time that this runs, and no byte has been read.
    const Gate gate(stream);
    int cut = -1;
    must(stream.call([&] { cut = truncate(path.c_str(), 5 * mib + 5); }));
    const OpenSoon opening(gate);
    CHECK(fails(cu::read_file(stream, path, buffer), Kind::io,
                "/in\": it is cut short: it ends at byte 5242885"));
    CHECK(cut == 0);
    expect_round_trip(stream, buffer);
}

TEST_CASE("a write that fails says where, raises no signal and leaves the old file") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    const Scratch folder;
    const std::string path = folder.write("out", "old");
    const auto buffer = on_device(stream, noise_text(9 * mib));
    CHECK(fails(cu::write_file(stream, buffer, "/dev/full"), Kind::io, "left on device at byte 0"));

    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    close(ends[0]);
    CHECK(fails(cu::write_file(stream, buffer, "/dev/fd/" + std::to_string(ends[1])), Kind::io,
                "Broken pipe"));

    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit low{3 * mib + 1, limit.rlim_max};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &low) == 0);
    const auto written = cu::write_file(stream, buffer, path);
    setrlimit(RLIMIT_FSIZE, &limit);
    CHECK(fails(written, Kind::io, path + "\": File too large at byte 3145729"));
    CHECK(folder.read("out") == "old");
    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("what a bad index left wrong does not replace a file") {
    NEEDS_BUILT_IN_KERNELS();
    const auto stream = new_stream();
    const Scratch folder;
    auto picked = must(cu::DeviceBuffer<char>::allocate(stream, 1));
    must(cu::gather(stream, on_device(stream, "ab"), must(cu::upload(stream, std::array{2})),
                    picked));
    CHECK(fails(cu::write_file(stream, picked, folder.write("out", "old")), Kind::invalid_argument,
                "index"));
    CHECK(folder.read("out") == "old");
}

TEST_CASE("files refuse a capture, which survives, and memory that is gone or is not as it seems") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string path = folder.write("in", noise_text(8 * mib));
    auto buffer = on_device(stream, "four");
    const OutsideCapture capture(stream);
    CHECK(fails(cu::read_file(stream, path, buffer), Kind::capture, "a graph cannot use a file"));
    CHECK(fails(cu::load_file(stream, path), Kind::capture));
    CHECK(fails(cu::write_file(stream, buffer, path), Kind::capture));
    capture.end_and_run();

    CHECK(fails(cu::read_file(stream, path, std::span(buffer.as_ptr(), 4)), Kind::invalid_argument,
                "device memory"));
    auto plain = must(cu::DeviceBuffer<char>::allocate(context(), 2 * mib));
    CHECK(fails(
        cu::read_file(stream, path, must(cu::DeviceSpan<char>::untracked(plain.as_ptr(), 8 * mib))),
        Kind::invalid_argument, "one allocation"));
    const auto stale = buffer.span();
    buffer = {};
    CHECK(fails(cu::read_file(stream, path, stale), Kind::expired));
    CHECK(fails(cu::write_file(stream, stale, path), Kind::expired));
    CHECK(folder.read("in").size() == 8 * mib);
}

TEST_CASE("no elements make an empty file") {
    const Scratch folder;
    must(cu::write_file(new_stream(), cu::DeviceBuffer<int>(), folder.write("out", "old")));
    CHECK(folder.read("out").empty());
}

TEST_CASE("an uncached file is read past the cache, at any alignment") {
    const auto stream = new_stream();
    const Scratch folder;
    const std::string text = noise_text(18 * mib + 1234);
    const std::string path = folder.write("in", text);
    const int direct = open(path.c_str(), O_RDONLY | O_DIRECT);
    close(direct);
    if (direct < 0 || cached_share(path, true) != 0) {
        SKIP("needs a disk with direct I/O");
    }
    auto device = must(cu::DeviceBuffer<char>::allocate(stream, text.size()));
    for (const std::size_t offset : {0U, 1U, 4095U, 8192U}) {
        CAPTURE(offset);
        const auto part = must(device.slice(offset));
        must(cu::read_file(stream, path, part, offset));
        CHECK((text_in(part) == text.substr(offset)));
        // The last piece is a byte, or less than a block.
        std::string host(16 * mib + 4101 + offset, '\0');
        const std::span odd(host.data() + 4100, host.size() - 4100);
        must(cu::read_file(stream, path, odd, offset));
        CHECK((host == std::string(4100, '\0') + text.substr(offset, odd.size())));
    }
    CHECK(cached_share(path, false) == 0);

    // With a third of it cached, reads are direct only by choice.
    const int buffered = open(path.c_str(), O_RDONLY);
    posix_fadvise(buffered, 0, 0, POSIX_FADV_RANDOM);
    std::string start(6 * mib, '\0');
    CHECK(read(buffered, start.data(), start.size()) == std::ssize(start));
    close(buffered);
    setenv("FERROCU_DIRECT_IO", "on", 1);
    must(cu::read_file(stream, path, device));
    unsetenv("FERROCU_DIRECT_IO");
    CHECK(cached_share(path, false) < 0.5);
    must(cu::read_file(stream, path, device));
    CHECK(cached_share(path, false) > 0.9);

    CHECK(cached_share(path, true) < 0.5);
    setenv("FERROCU_DIRECT_IO", "sometimes", 1);
    CHECK(fails(cu::read_file(stream, path, device), Kind::invalid_setting, "FERROCU_DIRECT_IO"));
    setenv("FERROCU_DIRECT_IO", "Off", 1);
    must(cu::read_file(stream, path, device));
    unsetenv("FERROCU_DIRECT_IO");
    CHECK(cached_share(path, false) > 0.9);
}

TEST_CASE("a large file takes no more host memory than a ring") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    auto buffer = must(cu::DeviceBuffer<char>::allocate(stream, 160 * mib));
    // The simulator's device memory is the host's, so it is touched first. So is the ring.
    must(cu::read_file(stream, "/dev/zero", buffer));
    must(stream.synchronize());
    const std::size_t before = resident_bytes();
    const Scratch folder;
    must(cu::write_file(stream, buffer, folder.path("big")));
    must(cu::read_file(stream, folder.path("big"), buffer));
    CHECK(std::filesystem::file_size(folder.path("big")) == buffer.size());
    CHECK(resident_bytes() - before < 32 * mib);
    CHECK(cu::staging_usage().pinned_bytes == 32 * mib);
}
