// The engine's settings and limits, and what it does when it cannot have what it needs.
#include <pthread.h>

#include "engine.hpp"

#include <ferrocu/transfer.detail.hpp>

using namespace test;
using cu::ErrorKind;

namespace {

void check_copies() {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 5 * mib + 1));
    CHECK(round_trip(stream, must(device.slice(0, 100 * kib))));
    CHECK(round_trip(stream, device.span()));
    must(cu::copy(sample(device.size(), 1), device));
    CHECK(same(contents(device), sample(device.size(), 1)));
}

void check_driver_copies_alone() {
    check_copies();
    CHECK(cu::staging_usage().workers == 0);
    CHECK(cu::staging_usage().pinned_bytes == 0);
}

} // namespace

TEST_CASE("the setting is a switch or a number of threads") {
    const auto parse = [](const char* text) {
        return cu::detail::parse_staging(cu::detail::normalise(text), 16);
    };
    for (const char* all : {"", "auto", " AUTO ", "on", "true", "yes", "16", "99999999999"}) {
        CHECK_MESSAGE(must(parse(all)) == 16, all);
    }
    for (const char* none : {"0", "off", "Off", "false", "no"}) {
        CHECK_MESSAGE(must(parse(none)) == 0, none);
    }
    CHECK(must(parse("1")) == 1);
    for (const char* four : {"4", "+4", "04", "\"4\"\r\n", "\uFEFF4"}) {
        CHECK_MESSAGE(must(parse(four)) == 4, four);
    }
    for (const char* wrong : {"-1", "2.5", "2,5", "4 threads", "fast"}) {
        CHECK(fails(parse(wrong), ErrorKind::invalid_setting, wrong));
    }
}

TEST_CASE("the engine takes only what a program's copies need") {
    NEEDS_STAGING()
    IN_NEW_PROCESS("FERROCU_STAGING")
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, longest_trip));
    auto pinned = must(cu::PinnedBuffer<Byte>::allocate(context(), 4 * mib));
    must(cu::copy(stream, pinned, must(device.slice(0, 4 * mib))));
    must(cu::copy(stream, sample(kib), must(device.slice(0, kib))));
    CHECK(cu::staging_usage().pinned_bytes == 0);

    CHECK(round_trip(stream, must(device.slice(0, 100 * kib))));
    CHECK(cu::staging_usage().workers == 0);
    CHECK(cu::staging_usage().pinned_bytes < small_ring + mib);

    CHECK(round_trip(stream, device.span()));
    const auto usage = cu::staging_usage();
    CHECK(usage.workers == std::min(cu::detail::usable_cores() - 1, 15U));
    CHECK(usage.pinned_bytes > large_ring);
    CHECK(usage.pinned_bytes <= 64 * mib);

    for (int i = 0; i < 4; ++i) {
        CHECK(round_trip(new_stream(), must(device.slice(0, 3 * mib)), i));
    }
    CHECK(cu::staging_usage().pinned_bytes == usage.pinned_bytes);
}

TEST_CASE("the setting turns staging off, and the program can turn it on") {
    NEEDS_STAGING()
    IN_NEW_PROCESS("FERROCU_STAGING=off")
    check_driver_copies_alone();
    const StagingLimit limit(1);
    check_copies();
    CHECK(cu::staging_usage().workers == 0);
    CHECK(cu::staging_usage().pinned_bytes > 0);
}

TEST_CASE("the program turns staging off, and goes back to the setting") {
    NEEDS_STAGING()
    IN_NEW_PROCESS("FERROCU_STAGING=2")
    cu::set_staging_limit(0);
    check_driver_copies_alone();
    cu::set_staging_limit(std::nullopt);
    check_copies();
    CHECK(cu::staging_usage().workers == std::min(cu::detail::reachable_cores() - 1, 1U));
}

TEST_CASE("a bad setting is reported by the copy that needs it") {
    ON_MACHINE("FERROCU_STAGING=fast")
    auto device = must(cu::DeviceBuffer<Byte>::allocate(context(), 4 * mib));
    CHECK(fails(cu::copy(sample(4 * mib), device), ErrorKind::invalid_setting,
                "read FERROCU_STAGING: \"fast\""));
}

TEST_CASE("ranks that share the node share its cores") {
    ON_MACHINE("OMPI_COMM_WORLD_LOCAL_SIZE=4096")
    check_copies();
    CHECK(cu::staging_usage().workers == 0);
}

TEST_CASE("a number of threads overrides the share that was worked out") {
    ON_MACHINE("OMPI_COMM_WORLD_LOCAL_SIZE=4096", "FERROCU_STAGING=2")
    if (cu::detail::reachable_cores() < 2) {
        SKIP("needs two cores");
    }
    check_copies();
    CHECK(cu::detail::usable_cores() == 1);
    CHECK(cu::staging_usage().workers == 1);
}

TEST_CASE("a GPU that reads pageable memory coherently is left to do so") {
    ON_MACHINE("FERROCU_SIM_GPUS=gh200")
    check_driver_copies_alone();
}

TEST_CASE("copies work with no threads to be had") {
    ON_MACHINE()
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, std::size_t{1} << 60U);
    REQUIRE(pthread_setattr_default_np(&impossible) == 0);
    pthread_attr_destroy(&impossible);
    check_copies();
    CHECK(cu::staging_usage().workers == 0);
}

TEST_CASE("copies work with no pinned memory to be had, and are staged once there is") {
    ON_MACHINE("FERROCU_SIM_FAIL=cuMemHostRegister:1+")
    check_copies();
    CHECK(ferrocu_sim()->faults_fired() > 0);
    CHECK(ferrocu_sim()->usage().pinned_bytes == 0);
    ferrocu_sim()->fail(nullptr);
    CHECK(eventually([] {
        return !round_trip(new_stream(), 3 * mib) || ferrocu_sim()->usage().pinned_bytes > 0;
    }));
    check_copies();
}

TEST_CASE("copies work with no events to be had") {
    ON_MACHINE("FERROCU_SIM_FAIL=cuEventCreate:1+")
    check_copies();
    CHECK(round_trip(new_stream(), large_ring + mib));
    CHECK(ferrocu_sim()->faults_fired() > 0);
}

TEST_CASE("copies work on the oldest driver") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0")
    check_copies();
    CHECK(cu::staging_usage().pinned_bytes > 0);
}

TEST_CASE("a failed call anywhere in a transfer is reported or made up for") {
    ON_MACHINE()
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, small_ring + 100 * kib));
    Bytes back(device.size());
    const auto* sim = ferrocu_sim();
    for (std::size_t call = 1;; ++call) {
        INFO("failing call ", call);
        const auto fired = sim->faults_fired();
        const auto sent = sample(device.size(), call);
        sim->fail(("*:" + std::to_string(call)).c_str());
        const bool succeeded = cu::copy(stream, sent, device) && cu::copy(stream, device, back);
        sim->fail(nullptr);
        CHECK((!succeeded || same(back, sent)));
        REQUIRE(round_trip(stream, device.span()));
        if (sim->faults_fired() == fired) {
            CHECK(succeeded);
            break;
        }
    }
    CHECK(workers_fall_asleep());
}

TEST_CASE("a fault in the middle of a transfer ends it") {
    ON_MACHINE()
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, large_ring + 8 * mib));
    Bytes host(device.size());
    for (const bool is_upload : {true, false}) {
        ferrocu_sim()->fail("cuEventQuery:1:ILLEGAL_ADDRESS");
        const auto result =
            is_upload ? cu::copy(stream, host, device) : cu::copy(stream, device, host);
        CHECK(fails(result, ErrorKind::device_fault, "copy 40 MiB"));
        CHECK(workers_fall_asleep());
        ferrocu_sim()->clear_sticky();
    }
}

TEST_CASE("a download that could not be waited for does not spoil the next upload") {
    ON_MACHINE()
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 200 * kib));
    Bytes host(device.size());
    must(cu::fill(stream, device, 1));
    {
        const Faults faults("cuStreamSynchronize:1+");
        CHECK_FALSE(cu::copy(stream, device, host));
    }
    must(cu::copy(stream, sample(device.size()), device));
    CHECK(same(contents(device), sample(device.size())));
}
