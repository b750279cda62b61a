// Work that a long-running program repeats, for the benchmark and the load program. It imports the
// modules, so include it last.
#pragma once

#include <cuda.h>
#include <ferrocu.h>

#include <array>
#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include <ferrocu/driver.detail.hpp>
#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>

namespace history {

namespace cu = ferrocu;
using cu::detail::api;

/// Something that leaves a trace in the library each time that it is done. The context is current.
class Workload {
public:
    Workload() = default;
    Workload(const Workload&) = delete;
    Workload& operator=(const Workload&) = delete;
    virtual ~Workload() = default;

    [[nodiscard]] virtual cu::Result<> step() = 0;

    /// The operation whose cost must not depend on how many steps came before.
    [[nodiscard]] virtual cu::Result<> probe() { return step(); }
};

using Made = cu::Result<std::unique_ptr<Workload>>;
using Word = std::uint32_t;
using Buffer = cu::DeviceBuffer<Word>;

class Repeated final : public Workload {
public:
    explicit Repeated(std::function<cu::Result<>()> work) : work_(std::move(work)) {}
    cu::Result<> step() override { return work_(); }

private:
    std::function<cu::Result<>()> work_;
};

inline Made own_streams(const cu::Context& context) {
    return std::make_unique<Repeated>([context]() -> cu::Result<> {
        const auto stream = FERROCU_TRY(cu::Stream::create(context));
        auto buffer = FERROCU_TRY(Buffer::allocate(stream, 1024));
        FERROCU_TRY(cu::fill(stream, buffer, 1U));
        return stream.synchronize();
    });
}

/// The library is not told of the waits, nor that the streams are gone.
inline Made foreign_streams(const cu::Context& context, bool writes) {
    const auto home = FERROCU_TRY(cu::Stream::create(context));
    const auto buffer = std::make_shared<Buffer>(FERROCU_TRY(Buffer::allocate(home, 1)));
    return std::make_unique<Repeated>([buffer, writes]() -> cu::Result<> {
        CUstream stream = nullptr;
        FERROCU_TRY(api().stream_create_with_priority(&stream, CU_STREAM_NON_BLOCKING, 0));
        Word word = 1;
        const auto status = writes ? ferrocu_copy(stream, &word, buffer->as_ptr(), sizeof word)
                                   : ferrocu_copy(stream, buffer->as_ptr(), &word, sizeof word);
        FERROCU_TRY(api().stream_synchronize(stream));
        FERROCU_TRY(api().stream_destroy(stream));
        return status == FERROCU_OK ? cu::Result<>()
                                    : cu::fail(cu::ErrorKind::other, "copy", ferrocu_last_error());
    });
}

inline Made workspaces(const cu::Context& context) {
    return std::make_unique<Repeated>([context]() -> cu::Result<> {
        const auto workspace = FERROCU_TRY(cu::Workspace::create(context));
        auto buffer = FERROCU_TRY(workspace.allocate<Word>(1024));
        FERROCU_TRY(cu::fill(workspace.stream(), buffer, 1U));
        return workspace.synchronize();
    });
}

/// Plain buffers, whose frees must wait since one stream is busy all the while.
class DeferredBuffers final : public Workload {
public:
    static Made create(const cu::Context& context) {
        const auto busy = FERROCU_TRY(cu::Stream::create(context));
        const auto idle = FERROCU_TRY(cu::Stream::create(context));
        auto made = std::make_unique<DeferredBuffers>(busy, idle);
        FERROCU_TRY(busy.call([over = made->over_.get_future().share()] { over.wait(); }));
        return made;
    }

    DeferredBuffers(const cu::Stream& busy, const cu::Stream& idle) : busy_(busy), idle_(idle) {}
    ~DeferredBuffers() override { over_.set_value(); }

    cu::Result<> step() override {
        return Buffer::allocate(idle_.context(), 64).map([](const Buffer&) {});
    }
    cu::Result<> probe() override { return idle_.synchronize(); }

private:
    cu::Stream busy_;
    cu::Stream idle_;
    std::promise<void> over_;
};

struct Kind {
    const char* name;
    Made (*make)(const cu::Context&);
    /// What each step leaves is in use until the workload ends.
    bool accumulates = false;
};

inline const std::array<Kind, 5> kinds{{
    {"streams with a buffer", own_streams},
    {"foreign streams that write", [](const cu::Context& in) { return foreign_streams(in, true); }},
    {"foreign streams that read", [](const cu::Context& in) { return foreign_streams(in, false); }},
    {"workspaces", workspaces},
    {"deferred buffers", DeferredBuffers::create, true},
}};

/// Live streams that take turns at small copies, shared out among threads.
class LiveStreams {
public:
    /// With `shares`, the streams of a thread all write one buffer. Otherwise each has its own.
    static cu::Result<LiveStreams> create(const cu::Context& context, std::size_t streams,
                                          bool shares) {
        LiveStreams made;
        made.shares_ = shares;
        for (std::size_t i = 0; i < streams; ++i) {
            made.streams_.push_back(FERROCU_TRY(cu::Stream::create(context)));
        }
        return made;
    }

    /// Does that many operations in all, and waits for them.
    [[nodiscard]] cu::Result<> run(std::size_t threads, std::size_t operations) const {
        std::vector<std::future<cu::Result<>>> running;
        running.reserve(threads);
        for (std::size_t thread = 0; thread < threads; ++thread) {
            running.push_back(std::async(std::launch::async, [=, this] {
                return work(thread * streams_.size() / threads, operations / threads);
            }));
        }
        for (auto& each : running) {
            FERROCU_TRY(each.get());
        }
        return streams_.front().context().synchronize();
    }

private:
    [[nodiscard]] cu::Result<> work(std::size_t first, std::size_t operations) const {
        auto shared = FERROCU_TRY(Buffer::allocate(streams_[first], 1));
        for (std::size_t i = first; i < first + operations; ++i) {
            const cu::Stream& stream = streams_[i % streams_.size()];
            auto own = FERROCU_TRY(Buffer::allocate(stream, shares_ ? 0 : 1));
            FERROCU_TRY(cu::fill(stream, shares_ ? shared : own, 1U));
        }
        return {};
    }

    std::vector<cu::Stream> streams_;
    bool shares_ = false;
};

} // namespace history
