// One of each thing that the library makes, all in use. It imports the modules, so include it last.
#pragma once

#include <map>

#include "launching.hpp"

namespace test {

/// Sends bytes to the GPU and back through the staging engine. Safe on any thread.
inline cu::Result<> staged_trip(const cu::Stream& stream, bool is_queued = false) {
    static const auto& sent = *new std::vector(noise(3 * mib));
    const auto device = FERROCU_TRY(is_queued ? cu::upload_async(stream, std::vector(sent))
                                              : cu::upload(stream, sent));
    const auto back = FERROCU_TRY(
        is_queued
            ? cu::download_async(stream, device).and_then([](auto made) { return made.get(); })
            : cu::download(stream, device));
    if (std::memcmp(back.data(), sent.data(), sent.size()) != 0) {
        return cu::fail(Kind::other, "go to the GPU and back", "the bytes are wrong");
    }
    return {};
}

class Everything {
public:
    /// It is left with work queued.
    explicit Everything(const cu::Context& owner) : owner_(owner) {
        must(try_each().at("upload and download"));
        queue_work();
    }

    /// Work on two streams that uses each piece of memory, and for which the host does not wait.
    void queue_work() {
        must(cu::fill(stream, pooled_, 1));
        must(cu::copy(stream, pooled_, from_driver_));
        must(graph_.launch(stream));
        must(other_.wait_for(stream));
        must(cu::copy(other_, pooled_, pinned_));
        must(cu::copy(other_, pinned_, plain_));
        must(cu::copy(other_, plain_, managed_));
        must(cu::copy(other_, managed_, registered_));
        must(cu::copy(other_, registered_, must(vector_.slice(0, count))));
        must(stream.wait_for(other_));
        pending_ = must(cu::copy_async(stream, plain_, Floats(count)));
    }

    /// Whether that work went right from end to end.
    bool has_right_values() {
        return contents(must(vector_.slice(0, count))) == Floats(count, 2) &&
               must(pending_.get()) == Floats(count, 2);
    }

    /// Tries an operation of each kind that needs the GPU, and gives the results by name.
    std::map<std::string, cu::Result<>> try_each() {
        const auto forget = [](const auto&) {};
        Floats host(count);
        return {
            {"synchronize a stream", stream.synchronize()},
            {"synchronize a context", owner_.synchronize()},
            {"create a stream", cu::Stream::create(owner_).map(forget)},
            {"record", stream.record(event_)},
            {"time", timer_.split().map(forget)},
            {"call back", stream.call([] {})},
            {"allocate plain memory", Buffer::allocate(owner_, count).map(forget)},
            {"fill", cu::fill(stream, pooled_, 1)},
            {"blocking copy", cu::copy(plain_, host)},
            {"box", cu::copy_box(stream, pooled_, {{8, 8}}, plain_, {{8, 8}}, {2, 8})},
            {"upload and download", staged_trip(stream)},
            {"queued upload and download", staged_trip(stream, true)},
            {"write a file", cu::write_file(stream, pooled_, "/dev/null")},
            {"wait with a limit", stream.synchronize_for(cu::Seconds(1)).map(forget)},
            {"generate", cu::fill_series(stream, pooled_)},
            {"grow", vector_.append(pooled_)},
            {"launch", launch_scale(scale_, stream, pooled_, 1)},
            {"launch a graph", graph_.launch(stream)},
            {"synchronize a workspace", workspace_.synchronize()},
        };
    }

private:
    using Buffer = cu::DeviceBuffer<float>;
    static constexpr std::size_t count = 1024;

    cu::Context owner_;

public:
    const cu::Stream stream = must(cu::Stream::create(owner_));

private:
    cu::Stream other_ = must(cu::Stream::create(owner_));
    cu::Event event_ = must(cu::create_ipc_event(owner_));
    cu::Timer timer_ = must(cu::Timer::start(stream));
    cu::Workspace workspace_ = must(cu::Workspace::create(owner_));
    cu::Kernel scale_ = kernel("scale", owner_);
    Buffer pooled_ = must(Buffer::allocate(stream, count));
    Buffer plain_ = must(Buffer::allocate(owner_, count));
    Buffer from_driver_ =
        must(Buffer::allocate(stream, must(cu::Allocator::driver_pool(owner_)), count));
    cu::PinnedBuffer<float> pinned_ = must(cu::PinnedBuffer<float>::allocate(owner_, count));
    cu::ManagedBuffer<float> managed_ = must(cu::ManagedBuffer<float>::allocate(owner_, count));
    Floats own_memory_ = Floats(count);
    cu::Registration<float> registered_ =
        must(cu::Registration<float>::create(owner_, own_memory_));
    /// Large enough to be mapped memory.
    cu::DeviceVector<float> vector_ = must(cu::DeviceVector<float>::allocate(stream, 5 * mib));
    cu::PendingCopy<Floats> pending_;
    cu::Graph graph_ = must(
        cu::Graph::capture(stream, [this] { return launch_scale(scale_, stream, pooled_, 2); }));
};

} // namespace test
