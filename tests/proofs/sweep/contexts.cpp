// The rows for devices, contexts, streams, peers and workspaces.
#include "sweep.hpp"

namespace sweep {
namespace {

void devices(Trial& t) {
    const cu::Device device = t.context.device();
    CHECK(TRIED(cu::Device::count()) == 2);
    CHECK(TRIED(cu::Device::find_all("best,1")) == TRIED(cu::Device::best_first()));
    CHECK(TRIED(cu::Device::at(device.properties().pci_address)) == device);
    CHECK(TRIED(cu::Device::for_rank(2)) == TRIED(cu::Device::borrow(device.native())));
    CHECK(TRIED(device.attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)) == 32);
    CHECK(TRIED(device.free_memory()) < device.properties().total_memory);
    CHECK(TRIED(gpu(1).free_memory()) > 0);
}

/// The life of a context that `open` gives.
template <class Open>
Row context_row(const char* name, Open open) {
    return {name, [open](Trial& t) {
                t.with(open, [&](const cu::Context& context) {
                    CHECK(TRIED(context.priority_range()).most_urgent < 0);
                    TRIED(context.enter().map([&](const cu::ContextGuard&) {}));
                    t.with([&] { return cu::Stream::create(context); },
                           [&](const cu::Stream& stream) { CHECK(stream.context() == context); });
                    TRIED(context.synchronize());
                });
            }};
}

void streams(Trial& t) {
    t.with([&] { return cu::Stream::create(t.context, {.priority = -1}); },
           [&](const cu::Stream& stream) {
               CHECK(TRIED(stream.priority()) == -1);
               CHECK_FALSE(TRIED(stream.is_capturing()));
               TRIED(stream.synchronize());
               CHECK(TRIED(stream.is_done()));
               must(cu::copy(stream, t.source, t.target));
           });
    t.expect_known(t.target);
}

/// Work on a stream of other code's, which is then waited for.
void use_unowned(Trial& t, const cu::Stream& stream) {
    TRIED(cu::copy(stream, t.source, t.target));
    TRIED(t.stream.wait_for(stream));
    t.expect_known(t.target);
}

void borrowed_streams(Trial& t) {
    CUstream handle = foreign_stream(t.context);
    t.with([&] { return cu::Stream::borrow(handle); },
           [&](const cu::Stream& stream) { use_unowned(t, stream); });
    must(api().stream_destroy(handle));
}

void events(Trial& t) {
    t.with([&] { return cu::Event::create(t.context, {.timed = true}); },
           [&](const cu::Event& start) {
               TRIED(t.stream.record(start));
               const auto stop = TRIED(t.stream.record({.timed = true}));
               TRIED(t.other.wait_for(stop));
               TRIED(t.other.wait_for(t.stream));
               TRIED(stop.synchronize());
               const auto borrowed = TRIED(cu::Event::borrow(t.context, stop.native()));
               CHECK(TRIED(borrowed.is_done()));
               CHECK(TRIED(stop.since(start)).count() >= 0);
           });
}

void timers(Trial& t) {
    auto timer = TRIED(cu::Timer::start(t.stream));
    TRIED(timer.restart());
    CHECK(TRIED(timer.split()).count() >= 0);
    CHECK(TRIED(timer.throughput(1)) > 0);
    t.drop(timer);
}

void callbacks(Trial& t) {
    // After a sticky error the driver skips a callback without a word, so its closure must leak.
    const auto tell_sanitizer = [](const char* function) {
        if (void* found = dlsym(RTLD_DEFAULT, function)) {
            reinterpret_cast<void (*)()>(found)();
        }
    };
    const auto runs = std::make_shared<std::atomic<int>>();
    t([&] {
        tell_sanitizer("__lsan_disable");
        auto queued = t.stream.call([runs] { ++*runs; });
        tell_sanitizer("__lsan_enable");
        return queued;
    });
    must(t.stream.synchronize());
    CHECK(*runs == 1);
    CHECK(runs.use_count() == 1);
}

template <class Object>
void readopt(Trial& t, Object object) {
    auto* handle = TRIED(object.release());
    object = TRIED(Object::adopt(t.context, handle));
    t.drop(object);
}

void owned_handles(Trial& t) {
    // Until it is adopted, and once it is released, a stream is the row's to destroy.
    std::unique_ptr<CUstream_st, void (*)(CUstream)> handle(
        foreign_stream(t.context), [](CUstream own) { api().stream_destroy.raw(own); });
    std::optional stream(TRIED(cu::Stream::adopt(handle.get())));
    [[maybe_unused]] const auto* adopted = handle.release();
    must(cu::copy(*stream, t.source, t.target));
    handle.reset(TRIED(stream->release()));
    t.expect_known(t.target);
    CHECK(TRIED(cu::Stream::borrow(t.context, CU_STREAM_PER_THREAD)).context() == t.context);

    readopt<cu::Event>(t, must(cu::Event::create(t.context)));
    readopt<cu::Module>(t, must(cu::Module::load(t.context, ptx_image())));
    readopt<cu::Graph>(
        t, must(cu::Graph::capture(t.stream, [&] { return cu::fill(t.stream, t.target, 0); })));

    auto own = must(cu::Context::create(gpu()));
    CUcontext released = must(own.release());
    const auto end =
        gsl::finally([&] { [[maybe_unused]] const auto again = cu::Context::adopt(released); });
    CHECK(TRIED(cu::Context::adopt(released)) == own);
}

void peers(Trial& t) {
    const auto peer = must(cu::Context::primary(gpu(1)));
    const auto is_off = [&] {
        return !must(cu::is_peer_access_enabled(t.context, peer)) &&
               !must(cu::is_peer_access_enabled(peer, t.context));
    };
    CHECK(TRIED(cu::can_access_peer(gpu(0), gpu(1))));
    CHECK_FALSE(TRIED(cu::is_peer_access_enabled(t.context, peer)));
    auto one_way = t([&] { return cu::PeerAccess::enable(t.context, peer); }, is_off);
    auto both_ways = TRIED(cu::PeerAccess::enable_both(t.context, peer));
    CHECK(TRIED(cu::is_peer_access_enabled(peer, t.context)));
    t.drop(one_way);
    t.drop(both_ways);
    TRIED(peer.synchronize());
    TRIED(t.context.synchronize());
    CHECK(is_off());
}

void workspaces(Trial& t) {
    t.with([&] { return cu::Workspace::create("0"); },
           [&](const cu::Workspace& workspace) {
               CHECK(TRIED(workspace.allocate<int>(5)).size() == 5);
               TRIED(workspace.synchronize());
           });
    CHECK(TRIED(cu::Workspace::create(t.stream)).stream() == t.stream);
}

void current_devices(Trial& t) {
    CHECK(TRIED(cu::current_device()) == gpu(0));
    TRIED(cu::DeviceGuard::enter(gpu(1)).map([](const cu::DeviceGuard&) {}));
    t.may_switch = true;
    TRIED(cu::set_current_device(gpu(1)));
    CHECK(TRIED(cu::current_device()) == gpu(1));
}

} // namespace

Rows context_rows() {
    static constexpr std::array two_parts{8U, 16U};
    return {
        {"devices", devices},
        context_row("a primary context", [] { return cu::Context::primary(gpu(1)); }),
        context_row("a new context", [] { return cu::Context::create(gpu()); }),
        context_row("the current context", cu::Context::current),
        context_row("a partition", [] { return cu::Context::partition(gpu(), 8); }),
        context_row("two partitions",
                    [] {
                        return cu::Context::partition(gpu(), two_parts).map([](const auto& parts) {
                            return parts.back();
                        });
                    }),
        {"streams", streams},
        {"the default stream",
         [](Trial& t) { use_unowned(t, TRIED(cu::Stream::default_of(t.context))); }},
        {"borrowed streams", borrowed_streams},
        {"events", events},
        {"timers", timers},
        {"callbacks", callbacks},
        {"adopting and releasing", owned_handles},
        {"peers", peers},
        {"workspaces", workspaces},
        {"the current device", current_devices},
    };
}

} // namespace sweep
