#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <numeric>
#include <thread>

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
        const auto stream = new_stream();
        const int* address = middle.as_ptr();
        const Gate gate(stream);
        must(cu::fill(stream, middle, -1));
        const OpenSoon soon(gate);
        middle = {};
        CHECK(soon.has_opened());
        CHECK(must(cu::inspect(address)).kind == cu::MemoryKind::pageable);
        must(context().synchronize());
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
        const auto open_on = [](int ordinal) {
            return cu::open_ipc_buffer<int>(
                must(cu::Context::primary(must(cu::Device::at(ordinal)))),
                Post().receive("buffer"));
        };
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
        CHECK((i < 8    ? fails(open_ints(changed), ErrorKind::invalid_argument, "did not make")
               : i < 12 ? fails(open_ints(changed), ErrorKind::unsupported, "reads version 1")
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
    for (const auto& pool :
         {cu::Allocator::pool(context()), cu::Allocator::driver_pool(context())}) {
        auto pooled = must(Ints::allocate(stream, must(pool), 100));
        CHECK(fails(cu::export_ipc(pooled), ErrorKind::unsupported, "Allocator::plain"));
    }
    auto growable = must(cu::DeviceVector<int>::allocate(stream, 8 * mib));
    CHECK(fails(cu::export_ipc(growable), ErrorKind::unsupported, "Allocator::plain"));
    CHECK(fails(cu::export_ipc(must(cu::Event::create(context()))), ErrorKind::invalid_argument,
                "create_ipc_event"));
    const auto dropped = shared_series(1).span();
    CHECK(fails(cu::export_ipc(dropped), ErrorKind::expired));
}

TEST_CASE("an empty buffer travels as an empty buffer") {
    CHECK(must(open_ints(must(cu::export_ipc(Ints())))).empty());
}
