// What is left after a driver call fails, or the GPU faults.
#include "supplies.hpp"

using namespace test;

namespace {

cu::Result<> use_everything() {
    const auto owner = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::at(0))));
    const auto stream = FERROCU_TRY(cu::Stream::create(owner));
    const auto other =
        FERROCU_TRY(cu::Stream::create(FERROCU_TRY(cu::Context::partition(owner.device(), 8))));
    const auto drivers = FERROCU_TRY(cu::Allocator::driver_pool(owner));
    static std::array<std::uint8_t, 8> memory;
    auto buffers = std::tuple(FERROCU_TRY(Bytes::allocate(stream, 8)), Bytes(), Bytes());
    auto& [pooled, plain, from_driver] = buffers;
    plain = FERROCU_TRY(Bytes::allocate(FERROCU_TRY(cu::Context::create(owner.device())), 8));
    from_driver = FERROCU_TRY(Bytes::allocate(stream, drivers, 8));
    auto pinned = FERROCU_TRY(PinnedBytes::allocate(owner, 8));
    auto managed = FERROCU_TRY(cu::ManagedBuffer<std::uint8_t>::allocate(owner, 8));
    auto registered = FERROCU_TRY(cu::Registration<std::uint8_t>::create(owner, memory));
    memory.fill(0);
    FERROCU_TRY(cu::fill(stream, pooled, 3));
    FERROCU_TRY(cu::copy(stream, pooled, from_driver));
    FERROCU_TRY(other.wait_for(stream));
    FERROCU_TRY(cu::copy(other, from_driver, pinned));
    FERROCU_TRY(cu::copy(other, pinned, managed));
    FERROCU_TRY(cu::copy(other, managed, registered));
    FERROCU_TRY(cu::copy(registered, plain));
    CHECK(memory.back() == 3);
    return FERROCU_TRY(cu::Allocator::standard(owner)).trim();
}

/// Ends the deferred releases, and forgets what they had to report.
void settle() {
    const auto owner = must(cu::Context::primary(gpu()));
    [[maybe_unused]] const auto kept = owner.synchronize();
}

/// Queues a write to an address that nothing is at.
cu::Result<> queue_a_fault(const cu::Stream& stream) {
    constexpr const char* ptx = ".version 7.0\n.target sm_70\n.address_size 64\n"
                                ".visible .entry stray() { .reg .b64 %a; mov.b64 %a, 8; "
                                "st.global.u64 [%a], %a; ret; }";
    if (const auto* sim = ferrocu_sim()) {
        const auto stray = [](const ferrocu_sim_launch*, void**) {
            ferrocu_sim()->host_pointer(8, 8);
        };
        REQUIRE(sim->define_kernel("stray", stray, nullptr, 0) == 0);
    }
    const auto guard = must(stream.context().enter());
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    must(api().library_load_data(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    must(api().library_get_kernel(&kernel, library, "stray"));
    return api().launch_kernel(reinterpret_cast<CUfunction>(kernel), 1, 1, 1, 1, 1, 1, 0,
                               stream.native(), nullptr, nullptr);
}

} // namespace

TEST_CASE("retains and allocations balance, whichever driver call fails") {
    NEEDS_DRIVER(12040);
    ON_MACHINE();
    must(use_everything());
    settle();
    REQUIRE(driver_holds());
    int failures = 0;
    for (int call = 1;; ++call) {
        CAPTURE(call);
        const std::uint64_t fired = ferrocu_sim()->faults_fired();
        {
            const Faults faults("*:" + std::to_string(call));
            failures += use_everything() ? 0 : 1;
        }
        settle();
        REQUIRE(driver_holds());
        REQUIRE(current_context() == nullptr);
        if (ferrocu_sim()->faults_fired() == fired) {
            break;
        }
    }
    CHECK(failures > 50);
}

TEST_CASE("a kernel's fault reaches the caller as sticky, and everything can still be dropped") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    const auto other = new_stream();
    std::vector<std::shared_ptr<void>> alive;
    for (const Supply& supply : supplies()) {
        supply.with_maker([&](const auto& make) {
            auto buffer = must(make(stream, kib));
            must(cu::fill(other, buffer, 1));
            alive.push_back(std::move(buffer).into_shared());
        });
    }
    std::array<int, 4> memory{};
    auto registered = must(cu::Registration<int>::create(context(), memory));
    must(cu::fill(other, registered, 1));
    must(queue_a_fault(stream));

    const auto result = stream.synchronize();
    REQUIRE(fails(result, Kind::device_fault, "invalid address"));
    CHECK(result.error().is_sticky());
    CHECK(fails(cu::fill(registered, 2), Kind::device_fault));
    alive.clear();
    CHECK(fails(context().synchronize(), Kind::device_fault));
}

TEST_CASE("in synchronous mode a fault is reported by the operation that met it") {
    ON_MACHINE("FERROCU_SYNC=on");
    const auto stream = new_stream();
    auto buffer = must(Bytes::allocate(stream, kib));
    must(queue_a_fault(stream));
    CHECK(fails(cu::fill(stream, buffer, 1), Kind::device_fault, "fill 1 KiB"));
}
