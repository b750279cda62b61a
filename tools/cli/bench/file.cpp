// Files to the GPU and back.
#include "../output.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <numeric>

#include "course.hpp"

namespace cli {
namespace {

constexpr std::size_t file_size = 4 * gib;
/// A disk is slow, so less of it is read and written.
constexpr std::size_t disk_size = 2 * gib;
/// What the plain loops read or write at a time.
constexpr std::size_t plain_step = 16 * mib;

tl::unexpected<cu::CudaError> system_failure(const std::string& operation) {
    return cu::fail(cu::ErrorKind::io, operation, std::strerror(errno));
}

/// It has no name, so nothing is left of it however the benchmark ends.
struct UnnamedFile {
    static cu::Result<UnnamedFile> create(const std::string& folder) {
        std::string name = folder + "/ferrocu-bench-XXXXXX";
        const int made = mkostemp(name.data(), O_CLOEXEC);
        if (made < 0) {
            return system_failure("make a file in " + cu::detail::quote_path(folder));
        }
        unlink(name.c_str());
        return UnnamedFile{made, {nullptr, [made](void*) { close(made); }}};
    }

    /// For this process and for its children.
    [[nodiscard]] std::string path() const {
        return concat("/proc/", getpid(), "/fd/", descriptor);
    }

    [[nodiscard]] cu::Result<> flush() const {
        return fsync(descriptor) == 0 ? cu::Result<>() : system_failure("flush a file");
    }

    void evict() const { posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED); }

    int descriptor;
    std::shared_ptr<void> closer;
};

/// The bytes of a transformer's tensors, from the embedding to the head.
std::vector<std::size_t> model_sizes() {
    std::vector<std::size_t> sizes{gib};
    for (int layer = 0; layer < 33; ++layer) {
        sizes.insert(sizes.end(), {8 * kib, 8 * mib, 2 * mib, 2 * mib, 8 * mib, 8 * kib, 24 * mib,
                                   24 * mib, 24 * mib});
    }
    sizes.insert(sizes.end(), {8 * kib, 32 * mib});
    return sizes;
}

class FileRaces {
public:
    FileRaces(Bench& bench, Course course, cu::DeviceBuffer<std::byte> device)
        : bench_(bench), course_(std::move(course)), device_(std::move(device)) {}

    cu::Result<> read_cached(const std::string& work) {
        const UnnamedFile file = FERROCU_TRY(file_of_bytes(file_size));
        const auto ours = [&] { return cu::read_file(stream_, file.path(), device_); };
        const auto mapped = [&] {
            return with_mapping(file, file_size, [&](const std::byte* data) {
                return api().memcpy_htod_async(device_.native(), data, file_size, stream_.native());
            });
        };
        return bench_.run(
            {.work = work,
             .bytes = file_size,
             .ours = until_landed("ferrocu", stream_, ours),
             .baselines = {until_landed("mmap, driver", stream_, mapped),
                           until_landed("read, driver", stream_,
                                        [&] { return read_plainly(file, file_size); })},
             .limit = pinned(file_size),
             .repeats = 5,
             .verify = [&] { return verify_read(ours, file_size); }});
    }

    cu::Result<> load_model(const std::string& work) {
        const std::vector<std::size_t> sizes = model_sizes();
        const std::size_t total = std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
        const UnnamedFile file = FERROCU_TRY(file_of_tensors(sizes));
        const auto ours = [&]() -> cu::Result<Sample> {
            FERROCU_TRY(empty_pool());
            cu::Tensors loaded;
            return time_of([&]() -> cu::Result<> {
                loaded = FERROCU_TRY(cu::load_tensors(stream_, file.path()));
                return stream_.synchronize();
            });
        };
        const auto verify = [&]() -> cu::Result<> {
            std::size_t position = 0;
            for (const cu::Tensor& tensor : FERROCU_TRY(cu::load_tensors(stream_, file.path()))) {
                FERROCU_TRY(expect_generated(tensor.bytes(), position));
                position += tensor.bytes().size();
            }
            return position == total
                       ? cu::Result<>()
                       : cu::fail(cu::ErrorKind::other, "verify", "a tensor is missing");
        };
        return bench_.run(
            {.work = work,
             .bytes = total,
             .ours = {"ferrocu", ours},
             .baselines = {{"mmap, driver", [&] { return load_plainly(file, sizes, total); }}},
             .limit = pinned(total),
             .repeats = 5,
             .verify = verify});
    }

    cu::Result<> read_uncached(const std::string& work) {
        const UnnamedFile file = FERROCU_TRY(file_of_bytes(disk_size));
        const auto uncached = [&](const Contender& contender) {
            return Contender{contender.name, [&file, contender] {
                                 file.evict();
                                 return contender.run();
                             }};
        };
        const auto part = FERROCU_TRY(device_.slice(0, disk_size));
        const auto ours = [&] { return cu::read_file(stream_, file.path(), part); };
        const auto verify = [&] {
            file.evict();
            return verify_read(ours, disk_size);
        };
        Race race{.work = work,
                  .bytes = disk_size,
                  .ours = uncached(until_landed("ferrocu", stream_, ours)),
                  .baselines = {uncached(until_landed(
                      "read, driver", stream_, [&] { return read_plainly(file, disk_size); }))},
                  .repeats = 3,
                  .verify = verify};
        // Where there is no direct I/O, or no dd, the row has no limit.
        double fastest = 0;
        for (const char* block : {"1M", "16M", "128M"}) {
            const Contender dd = uncached({concat("dd bs=", block), [&file, block] {
                                               return time_of([&] { return run_dd(file, block); });
                                           }});
            if (const auto tried = dd.run(); tried && (!race.limit || tried->wall < fastest)) {
                race.limit = dd;
                fastest = tried->wall;
            }
        }
        return bench_.run(race);
    }

    cu::Result<> write_cached(const std::string& work) {
        FERROCU_TRY(generate_on_gpu(disk_size));
        const auto part = FERROCU_TRY(device_.slice(0, disk_size));
        using Write = std::function<cu::Result<>(const UnnamedFile&)>;
        const Write ours = [&](const UnnamedFile& file) {
            return cu::write_file(stream_, part, file.path());
        };
        const auto to_new_file = [&](const char* name, const Write& write) {
            return Contender{name, [this, write]() -> cu::Result<Sample> {
                                 const auto file =
                                     FERROCU_TRY(UnnamedFile::create(bench_.options.folder));
                                 return time_of([&] { return write(file); });
                             }};
        };
        const auto verify = [&]() -> cu::Result<> {
            const auto file = FERROCU_TRY(UnnamedFile::create(bench_.options.folder));
            FERROCU_TRY(ours(file));
            return verify_read([&] { return read_plainly(file, disk_size); }, disk_size);
        };
        return bench_.run(
            {.work = work,
             .bytes = disk_size,
             .ours = to_new_file("ferrocu", ours),
             .baselines = {to_new_file(
                 "driver, write", [&](const UnnamedFile& file) { return write_plainly(file); })},
             .repeats = 3,
             .verify = verify});
    }

private:
    [[nodiscard]] Bytes host(std::size_t bytes) { return Bytes(course_.pageable).first(bytes); }

    /// So that a load's memory comes from the driver, as in a program that has just started.
    [[nodiscard]] cu::Result<> empty_pool() const {
        FERROCU_TRY(stream_.context().synchronize());
        return FERROCU_TRY(cu::Allocator::standard(stream_.context())).trim();
    }

    cu::Result<> generate_on_gpu(std::size_t bytes) {
        for (std::size_t at = 0; at < bytes; at += largest) {
            generate(host(largest), at);
            FERROCU_TRY(cu::copy(stream_, host(largest), FERROCU_TRY(device_.slice(at, largest))));
        }
        return {};
    }

    cu::Result<UnnamedFile> file_of_bytes(std::size_t bytes) {
        auto file = FERROCU_TRY(UnnamedFile::create(bench_.options.folder));
        FERROCU_TRY(generate_on_gpu(bytes));
        FERROCU_TRY(cu::write_file(stream_, FERROCU_TRY(device_.slice(0, bytes)), file.path()));
        FERROCU_TRY(file.flush());
        return file;
    }

    cu::Result<UnnamedFile> file_of_tensors(const std::vector<std::size_t>& sizes) {
        auto file = FERROCU_TRY(UnnamedFile::create(bench_.options.folder));
        FERROCU_TRY(generate_on_gpu(file_size));
        std::vector<cu::TensorView> views;
        std::size_t at = 0;
        for (const std::size_t size : sizes) {
            const cu::TensorInfo info{concat("weight.", views.size()),
                                      cu::ElementType::bf16,
                                      {size / (8 * kib), 4 * kib}};
            views.emplace_back(info,
                               FERROCU_TRY(device_.slice(std::exchange(at, at + size), size)));
        }
        FERROCU_TRY(cu::save_safetensors(stream_, views, file.path()));
        FERROCU_TRY(file.flush());
        return file;
    }

    /// By the driver's own copy, and up to `largest` at a time.
    cu::Result<> expect_generated(cu::DeviceSpan<std::byte> memory, std::size_t position) {
        const Bytes got = course_.pinned_turns.all.first(memory.size());
        FERROCU_TRY(
            api().memcpy_dtoh_async(got.data(), memory.native(), got.size(), stream_.native()));
        generate(host(got.size()), position);
        FERROCU_TRY(stream_.synchronize());
        return expect_same(host(got.size()), got);
    }

    cu::Result<> verify_read(const std::function<cu::Result<>()>& read, std::size_t bytes) {
        FERROCU_TRY(cu::fill(stream_, device_, std::byte{0}));
        FERROCU_TRY(read());
        for (std::size_t at = 0; at < bytes; at += largest) {
            FERROCU_TRY(expect_generated(FERROCU_TRY(device_.slice(at, largest)), at));
        }
        return {};
    }

    Contender pinned(std::size_t bytes) {
        return until_landed("pinned", stream_, [this, bytes]() -> cu::Result<> {
            for (std::size_t at = 0; at < bytes; at += largest) {
                FERROCU_TRY(api().memcpy_htod_async(device_.native() + at, course_.pinned.get(),
                                                    std::min(largest, bytes - at),
                                                    stream_.native()));
            }
            return {};
        });
    }

    static cu::Result<> with_mapping(const UnnamedFile& file, std::size_t bytes,
                                     const std::function<cu::Result<>(const std::byte*)>& use) {
        void* data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, file.descriptor, 0);
        if (data == MAP_FAILED) {
            return system_failure("map a file");
        }
        // A GPU that reads pageable memory itself may still be doing so.
        auto used = use(static_cast<const std::byte*>(data));
        auto waited = api().ctx_synchronize();
        munmap(data, bytes);
        return used ? waited : used;
    }

    cu::Result<> read_plainly(const UnnamedFile& file, std::size_t bytes) {
        const Bytes buffer = host(plain_step);
        for (std::size_t at = 0; at < bytes; at += plain_step) {
            if (pread(file.descriptor, buffer.data(), plain_step, static_cast<off_t>(at)) !=
                static_cast<ssize_t>(plain_step)) {
                return system_failure("read a file");
            }
            FERROCU_TRY(api().memcpy_htod_async(device_.native() + at, buffer.data(), plain_step,
                                                stream_.native()));
            FERROCU_TRY(api().stream_synchronize(stream_.native()));
        }
        return {};
    }

    cu::Result<> write_plainly(const UnnamedFile& file) {
        const Bytes buffer = host(plain_step);
        for (std::size_t at = 0; at < disk_size; at += plain_step) {
            FERROCU_TRY(api().memcpy_dtoh_async(buffer.data(), device_.native() + at, plain_step,
                                                stream_.native()));
            FERROCU_TRY(api().stream_synchronize(stream_.native()));
            if (write(file.descriptor, buffer.data(), plain_step) !=
                static_cast<ssize_t>(plain_step)) {
                return system_failure("write a file");
            }
        }
        return {};
    }

    /// One allocation and a copy for each tensor, with no time spent on the header.
    cu::Result<Sample> load_plainly(const UnnamedFile& file, const std::vector<std::size_t>& sizes,
                                    std::size_t total) {
        const auto length = static_cast<std::size_t>(lseek(file.descriptor, 0, SEEK_END));
        FERROCU_TRY(empty_pool());
        cu::DeviceBuffer<std::byte> memory;
        return time_of([&]() -> cu::Result<> {
            memory = FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(stream_.context(), total));
            return with_mapping(file, length, [&](const std::byte* data) -> cu::Result<> {
                std::size_t at = 0;
                for (const std::size_t size : sizes) {
                    FERROCU_TRY(api().memcpy_htod_async(
                        memory.native() + at, data + length - total + at, size, stream_.native()));
                    at += size;
                }
                return {};
            });
        });
    }

    static cu::Result<> run_dd(const UnnamedFile& file, const char* block) {
        std::array<std::string, 6> words{"dd",           "if=" + file.path(),  "of=/dev/null",
                                         "iflag=direct", concat("bs=", block), "status=none"};
        std::array<char*, words.size() + 1> arguments{};
        std::ranges::transform(words, arguments.begin(),
                               [](std::string& word) { return word.data(); });
        pid_t child = 0;
        int status = 0;
        if (posix_spawnp(&child, "dd", nullptr, nullptr, arguments.data(), environ) != 0 ||
            waitpid(child, &status, 0) != child || status != 0) {
            return cu::fail(cu::ErrorKind::io, "run dd", "it failed");
        }
        return {};
    }

    Bench& bench_;
    Course course_;
    const cu::Stream stream_ = course_.stream;
    cu::DeviceBuffer<std::byte> device_;
};

} // namespace

cu::Result<> bench_file(Bench& bench) {
    using Run = cu::Result<> (FileRaces::*)(const std::string&);
    const std::array<std::pair<std::string, Run>, 4> rows{{
        {"read a cached file of 4 GiB", &FileRaces::read_cached},
        {"load a cached model of 300 tensors", &FileRaces::load_model},
        {"read an uncached file of 2 GiB", &FileRaces::read_uncached},
        {"write 2 GiB into the page cache", &FileRaces::write_cached},
    }};
    std::optional<FileRaces> races;
    for (const auto& [work, run] : rows) {
        if (!bench.wants(work)) {
            continue;
        }
        Progress::show(work);
        if (!races) {
            auto course = FERROCU_TRY(Course::lay(bench));
            auto device =
                FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(course.stream, file_size));
            races.emplace(bench, std::move(course), std::move(device));
        }
        FERROCU_TRY(((*races).*run)(work));
    }
    return {};
}

} // namespace cli
