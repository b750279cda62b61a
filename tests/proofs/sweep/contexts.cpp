// The rows for devices, contexts, streams, kernels, peers and workspaces.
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

void modules(Trial& t) {
    t.with([&] { return cu::Module::load(t.context, ptx_image()); },
           [&](const cu::Module& code) {
               const auto scale = TRIED(code.kernel("scale"));
               CHECK(scales(scale, t.stream));
               CHECK(TRIED(cu::Module::borrow(t.context, code.native())).native() == code.native());
               CHECK(scales(TRIED(cu::Kernel::borrow(t.context, scale.native())), t.stream));
           });
}

void module_file(Trial& t) {
    const Scratch folder;
    const Image image = fatbin_image();
    const std::string path = folder.write("code", {image.begin(), image.end()});
    CHECK(TRIED(cu::Module::load_file(t.context, path)).native() != nullptr);
}

void module_source(Trial& t) {
    if (!has_nvrtc(t.context)) {
        SKIP("needs NVRTC");
    }
    CHECK(TRIED(cu::Module::compile(t.context, "__global__ void f() {}")).native() != nullptr);
}

void launches(Trial& t) {
    const auto scale = kernel("scale", t.context);
    auto data = on_gpu(t.stream, Floats(8, 1));
    TRIED(launch_scale(scale, t.other, data, 2));
    CHECK(contents(data) == Floats(8, 2));
    const cu::Grid grid = TRIED(scale.occupying(t.context));
    CHECK(TRIED(scale.blocks_per_sm(t.context, grid)) > 0);
}

void graphs(Trial& t) {
    const auto work = [&] { return cu::copy(t.stream, t.source, t.target); };
    t.with([&] { return cu::Graph::capture(t.stream, work); },
           [&](const cu::Graph& graph) {
               TRIED(graph.launch(t.other));
               t.expect_known(t.target);
               const auto borrowed = TRIED(cu::Graph::borrow(t.context, graph.native()));
               TRIED(borrowed.launch(t.stream));
           });
    t.expect_known(t.target);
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
        {"modules", modules},
        {"a module from a file", module_file},
        {"a module from source", module_source},
        {"launches", launches},
        {"graphs", graphs},
        {"peers", peers},
        {"workspaces", workspaces},
        {"the current device", current_devices},
    };
}

} // namespace sweep
