#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <numeric>
#include <thread>
#include <unistd.h>

#include "probes.hpp"

using namespace test;
using cu::ErrorKind;
using cu::IpcHandle;
using Ints = cu::DeviceBuffer<int>;

namespace {

/// Handles travel as files in a folder that both processes know.
class Post {
public:
    explicit Post(std::string folder = std::getenv(setting_name)) : folder_(std::move(folder)) {}

    void send(const std::string& name, const IpcHandle& handle = {}) const {
        std::ofstream(folder_ + "/" + name, std::ios::binary)
            .write(reinterpret_cast<const char*>(handle.data()), sizeof handle);
    }

    [[nodiscard]] IpcHandle receive(const std::string& name) const {
        IpcHandle handle{};
        for (int tries = 0; tries < 6000; ++tries) {
            if (std::ifstream(folder_ + "/" + name, std::ios::binary)
                    .read(reinterpret_cast<char*>(handle.data()), sizeof handle)) {
                return handle;
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(5));
        }
        FAIL("nothing came as ", name);
        return handle;
    }

    /// Runs this case again as the importer.
    [[nodiscard]] Outcome run_importer() const {
        return run_this_case({std::string(setting_name) + "=" + folder_, "FERROCU_SIM_LEAKS=fail"});
    }

    static bool is_importer() { return std::getenv(setting_name) != nullptr; }

private:
    static constexpr const char* setting_name = "FERROCU_TEST_POST";
    std::string folder_;
};

std::vector<int> series(std::size_t count, int first = 0) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), first);
    return values;
}

Ints shared_series(std::size_t count) {
    auto buffer = must(Ints::allocate(context(), count));
    must(cu::copy(series(count), buffer));
    return buffer;
}

cu::Result<Ints> open_ints(std::span<const std::byte> handle) {
    return cu::open_ipc_buffer<int>(context(), handle);
}

/// Drops an import under its own work, which sets it to -1. The drop must wait, and unmap it.
void fill_and_close(Ints& imported) {
    const auto stream = new_stream();
    const int* address = imported.as_ptr();
    const Gate gate(stream);
    must(cu::fill(stream, imported, -1));
    const OpenSoon soon(gate);
    imported = {};
    CHECK(soon.has_opened());
    CHECK(must(cu::inspect(address)).kind == cu::MemoryKind::pageable);
    must(context().synchronize());
}

} // namespace

TEST_CASE("another process opens a buffer, and the middle of one, and writes there") {
    if (Post::is_importer()) {
        auto middle = must(open_ints(Post().receive("middle")));
        CHECK(contents(middle) == series(500, 1001));
        CHECK(contents(must(open_ints(Post().receive("whole")))) == series(mib));
        CHECK(contents(must(open_ints(Post().receive("small")))) == series(10));
        CHECK(fails(cu::export_ipc(middle), ErrorKind::unsupported, "imported"));

        // The other opening of this allocation is closed, and this one is dropped under its work.
        // The exporter may free the memory as soon as the drop returns.
        fill_and_close(middle);
        return;
    }
    const Scratch folder;
    const Post post(folder.path());
    auto buffer = shared_series(mib);
    const auto neighbour = shared_series(20);
    auto small = shared_series(10);
    post.send("whole", must(cu::export_ipc(buffer)));
    post.send("middle", must(cu::export_ipc(must(buffer.slice(1001, 500)))));
    post.send("small", must(cu::export_ipc(small)));
    expect_success(post.run_importer());
    auto wanted = series(mib);
    std::fill_n(wanted.begin() + 1001, 500, -1);
    CHECK(contents(buffer) == wanted);
}

TEST_CASE("another process opens a pool's buffers and a vector, and writes there") {
    constexpr std::size_t large = 10 * mib;
    if (Post::is_importer()) {
        CHECK(contents(must(open_ints(Post().receive("small")))) == series(10, 5));
        CHECK(contents(must(open_ints(Post().receive("large")))) == series(large));
        CHECK(fails(open_ints(Post().receive("dropped")), ErrorKind::expired, "no longer holds"));
        auto tail = must(open_ints(Post().receive("vector")));
        CHECK(contents(tail) == series(large - 3, 3));
        CHECK(fails(cu::export_ipc(tail), ErrorKind::unsupported, "imported"));

        fill_and_close(tail);
        return;
    }
    const Scratch folder;
    const Post post(folder.path());
    const auto stream = new_stream();
    const auto neighbour = must(cu::upload(stream, series(20)));
    post.send("dropped", must(cu::export_ipc(must(Ints::allocate(stream, 10)))));
    auto small = must(cu::upload(stream, series(10, 5)));
    auto pooled = must(cu::upload(stream, series(large)));
    auto vector = must(cu::DeviceVector<int>::allocate(stream, large));
    must(cu::copy(stream, series(large), vector));
    must(stream.synchronize());
    post.send("small", must(cu::export_ipc(small)));
    post.send("large", must(cu::export_ipc(pooled)));
    post.send("vector", must(cu::export_ipc(must(vector.slice(3)))));
    CHECK(fails(open_ints(post.receive("small")), ErrorKind::invalid_argument,
                "this process exported it"));
    expect_success(post.run_importer());
    auto wanted = std::vector(large, -1);
    std::iota(wanted.begin(), wanted.begin() + 3, 0);
    CHECK(contents(vector) == wanted);
}

TEST_CASE("a pool's buffer is not opened once its process has ended") {
    if (Post::is_importer()) {
        auto buffer = must(Ints::allocate(new_stream(), 10));
        Post().send("buffer", must(cu::export_ipc(buffer)));
        CHECK(buffer.size() == 10);
        return;
    }
    const Scratch folder;
    const Post post(folder.path());
    expect_success(post.run_importer());
    CHECK(fails(open_ints(post.receive("buffer")), ErrorKind::expired, "it has ended"));
}

TEST_CASE("exporting a pool's buffer waits for the memory's last user") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    auto buffer = must(Ints::allocate(stream, pool, 10));
    const Gate gate(stream);
    must(cu::fill(stream, buffer, 1));
    buffer = {};
    buffer = must(Ints::allocate(stream, pool, 10));
    const OpenSoon soon(gate);
    must(cu::export_ipc(buffer));
    CHECK(soon.has_opened());
}

TEST_CASE("a handle of version 1 opens, as earlier releases lay it out") {
    if (Post::is_importer()) {
        CHECK(contents(must(open_ints(Post().receive("old")))) == series(4, 2));
        return;
    }
    auto buffer = shared_series(10);
    struct {
        char magic[8] = "ferrocu";
        std::uint32_t version = 1, holds = 1;
        std::int64_t process = getpid();
        cu::Uuid gpu = context().device().properties().uuid;
        std::uint64_t offset = 8, bytes = 16;
        CUipcMemHandle native{};
        std::uint64_t checksum = 0xcbf29ce484222325;
    } old;
    const auto entered = must(context().enter());
    must(api().ipc_get_mem_handle(&old.native, buffer.native()));
    const auto unsummed = std::bit_cast<IpcHandle>(old);
    for (const std::byte byte : std::span(unsummed).first(120)) {
        old.checksum = (old.checksum ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
    }
    CHECK(std::bit_cast<IpcHandle>(old) == must(cu::export_ipc(must(buffer.slice(2, 4)))));
    const Scratch folder;
    const Post post(folder.path());
    post.send("old", std::bit_cast<IpcHandle>(old));
    expect_success(post.run_importer());
}

TEST_CASE("another process's stream waits for an event") {
    if (Post::is_importer()) {
        const auto buffer = must(open_ints(Post().receive("buffer")));
        const auto filled = must(cu::open_ipc_event(context(), Post().receive("event")));
        const auto stream = new_stream();
        auto result = must(cu::PinnedBuffer<int>::allocate(context(), buffer.size()));
        must(stream.wait_for(filled));
        must(cu::copy(stream, buffer, result));
        CHECK_FALSE(must(filled.is_done()));
        CHECK_FALSE(must(stream.is_done()));
        Post().send("waiting");
        must(stream.synchronize());
        CHECK(std::vector(result.begin(), result.end()) == std::vector(buffer.size(), 42));
        return;
    }
    const Scratch folder;
    const Post post(folder.path());
    auto buffer = shared_series(mib);
    const auto stream = new_stream();
    const auto filled = must(cu::create_ipc_event(context()));
    post.send("buffer", must(cu::export_ipc(buffer)));
    post.send("event", must(cu::export_ipc(filled)));
    std::future<Outcome> importer;
    const Gate gate(stream);
    must(cu::fill(stream, buffer, 42));
    must(stream.record(filled));
    importer = std::async(std::launch::async, [&] { return post.run_importer(); });
    [[maybe_unused]] const auto signal = post.receive("waiting");
    gate.open();
    must(stream.synchronize());
    expect_success(importer.get());
}

TEST_CASE("memory is opened on another GPU only over a peer link, and only while it exists") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100,a100");
    if (Post::is_importer()) {
        const auto open_on = [](int ordinal, const char* name = "buffer") {
            return cu::open_ipc_buffer<int>(
                must(cu::Context::primary(must(cu::Device::at(ordinal)))), Post().receive(name));
        };
        CHECK(contents(must(open_on(1, "pooled"))) == series(100));
        CHECK(fails(open_on(2, "pooled"), ErrorKind::unsupported, "cannot reach"));
        CHECK(contents(must(open_on(1))) == series(100));
        CHECK(fails(open_on(2), ErrorKind::unsupported,
                    context().device().properties().uuid.to_string()));
        const auto freed = open_ints(Post().receive("freed"));
        CHECK((!freed && freed.error().message().ends_with("must still hold it)")));
        return;
    }
    const Scratch folder;
    const Post post(folder.path());
    auto buffer = shared_series(100);
    post.send("buffer", must(cu::export_ipc(buffer)));
    auto pooled = must(cu::upload(new_stream(), series(100)));
    must(context().synchronize());
    post.send("pooled", must(cu::export_ipc(pooled)));
    post.send("freed", must(cu::export_ipc(shared_series(100))));
    expect_success(post.run_importer());
}

TEST_CASE("a truncated, damaged, foreign or newer handle is refused") {
    auto buffer = shared_series(100);
    const IpcHandle handle = must(cu::export_ipc(buffer));
    for (std::size_t i = 0; i < handle.size(); ++i) {
        CAPTURE(i);
        CHECK(fails(open_ints(std::span(handle).first(i)), ErrorKind::invalid_argument,
                    "it has " + std::to_string(i) + " bytes, not 128"));
        IpcHandle changed = handle;
        changed[i] ^= std::byte{2};
        CHECK((i < 8 ? fails(open_ints(changed), ErrorKind::invalid_argument, "did not make")
               : i < 12
                   ? fails(open_ints(changed), ErrorKind::unsupported, "reads versions 1 and 2")
                   : fails(open_ints(changed), ErrorKind::invalid_argument, "damaged")));
    }
    std::vector longer(handle.begin(), handle.end());
    longer.emplace_back();
    CHECK(fails(open_ints(longer), ErrorKind::invalid_argument, "129 bytes"));

    CUipcMemHandle drivers{};
    const auto entered = must(context().enter());
    must(api().ipc_get_mem_handle(&drivers, buffer.native()));
    CHECK(fails(open_ints(std::as_bytes(std::span(&drivers, 1))), ErrorKind::invalid_argument,
                "did not make"));
}

TEST_CASE("a handle is refused as the wrong thing, as the wrong type, and by its own process") {
    auto buffer = shared_series(100);
    const auto event = must(cu::create_ipc_event(context()));
    const IpcHandle of_memory = must(cu::export_ipc(must(buffer.slice(1, 4))));
    const IpcHandle of_event = must(cu::export_ipc(event));
    const auto invalid = ErrorKind::invalid_argument;
    CHECK(fails(open_ints(of_event), invalid, "of an event"));
    CHECK(fails(cu::open_ipc_event(context(), of_memory), invalid, "of memory"));
    CHECK(fails(cu::open_ipc_buffer<double>(context(), of_memory), invalid, "aligned to 8"));
    CHECK(fails(open_ints(of_memory), invalid, "this process exported it"));
    CHECK(fails(cu::open_ipc_event(context(), of_event), invalid, "this process exported it"));
}

TEST_CASE("what cannot be exported is refused with the alternative") {
    const auto stream = new_stream();
    auto pooled = must(Ints::allocate(stream, must(cu::Allocator::driver_pool(context())), 100));
    CHECK(fails(cu::export_ipc(pooled), ErrorKind::unsupported, "Allocator::plain"));
    CHECK(fails(cu::export_ipc(must(cu::Event::create(context()))), ErrorKind::invalid_argument,
                "create_ipc_event"));
    const auto dropped = shared_series(1).span();
    CHECK(fails(cu::export_ipc(dropped), ErrorKind::expired));
}

TEST_CASE("an empty buffer travels as an empty buffer") {
    CHECK(must(open_ints(must(cu::export_ipc(Ints())))).empty());
}
