#include <set>

#include "probes.hpp"

using namespace test;

namespace {

std::vector<unsigned> granted(const cu::Device& device, const std::vector<unsigned>& wanted) {
    std::vector<unsigned> counts;
    for (const cu::Context& part : must(cu::Context::partition(device, wanted))) {
        counts.push_back(part.sm_count());
    }
    return counts;
}

/// One of each set of rules for partitions.
void run_on_each_driver() {
    for (const std::string driver : {"12.4", "12.8", "13.0", "13.2"}) {
        CAPTURE(driver);
        expect_success(run_this_case({"FERROCU_SIM_GPUS=h100,a100,t4,b200",
                                      "FERROCU_SIM_DRIVER=" + driver, "FERROCU_SIM_LEAKS=fail"}));
    }
}

/// Notes the SMs of its launch in the set that its argument points to.
void note_sms(const ferrocu_sim_launch* launch, void** arguments) {
    (*static_cast<std::multiset<unsigned>**>(arguments[0]))
        ->insert(launch->sms, launch->sms + launch->sm_count);
}

} // namespace

TEST_CASE("a partition reports its real size and shares the primary context's memory") {
    NEEDS_DRIVER(12040);
    auto shared = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    const auto parts = must(cu::Context::partition(gpu(), std::array{8U, 16U}));
    REQUIRE(parts.size() == 2);
    CHECK(parts[0].sm_count() == 8);
    CHECK(parts[1].sm_count() == 16);
    CHECK(current_context() == nullptr);
    int value = 0;
    for (const cu::Context& part : parts) {
        CHECK(part.native_partition() != nullptr);
        CHECK(must(cu::Context::borrow(part.native())) == part);
        CHECK(must(cu::Allocator::standard(part)) == must(cu::Allocator::standard(context())));
        for (const auto& stream : {cu::Stream::create(part), cu::Stream::default_of(part)}) {
            must(cu::fill(must(stream), shared, ++value));
            CHECK(contents(shared).front() == value);
        }
        must(part.synchronize());
    }
}

TEST_CASE("counts are rounded down to each architecture's step, and up to its minimum") {
    SIMULATOR_ONLY();
    if (!is_child()) {
        return run_on_each_driver();
    }
    using Counts = std::vector<unsigned>;
    CHECK(granted(gpu(0), {20, 1, 63}) == Counts{16, 8, 56});
    CHECK(granted(gpu(0), {66, 66}) == Counts{64, 64});
    CHECK(granted(gpu(0), {132}) == Counts{128});
    CHECK(granted(gpu(1), {1, 7, 21}) ==
          Counts{must(cu::driver::version()) < 13010 || CUDA_VERSION < 13000 ? 4U : 2U, 6, 20});
    CHECK(granted(gpu(2), {1, 5}) == Counts{2, 4});
    CHECK(granted(gpu(3), {20}) == Counts{16});
    CHECK(granted(gpu(0), {}).empty());
    // These need SMs that groups of 8 leave over, and the last part may get all of those.
    const Counts nearly_all = granted(gpu(0), {72, 56});
    CHECK((nearly_all[0] == 72 && nearly_all[1] >= 56 && nearly_all[1] <= 60));
    CHECK(fails(cu::Context::partition(gpu(), {72, 56, 8}), Kind::invalid_argument, "too few"));
}

TEST_CASE("the parts of one call run kernels on disjoint SMs") {
    SIMULATOR_ONLY();
    if (!is_child()) {
        return run_on_each_driver();
    }
    const std::size_t size = sizeof(void*);
    REQUIRE(ferrocu_sim()->define_kernel("note_sms", note_sms, &size, 1) == 0);
    const auto guard = must(context().enter());
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    must(api().library_load_data(&library, "\177ELF", nullptr, nullptr, 0, nullptr, nullptr, 0));
    must(api().library_get_kernel(&kernel, library, "note_sms"));

    std::multiset<unsigned> sms;
    auto* target = &sms;
    void* argument = static_cast<void*>(&target);
    for (const auto& part : must(cu::Context::partition(gpu(), std::array{24U, 8U, 64U}))) {
        const auto stream = must(cu::Stream::create(part));
        CHECK(must(cu::Stream::borrow(stream.native())).context() == part);
        must(api().launch_kernel(reinterpret_cast<CUfunction>(kernel), 1, 1, 1, 1, 1, 1, 0,
                                 stream.native(), &argument, nullptr));
        must(stream.synchronize());
    }
    CHECK(sms.size() == 96);
    CHECK(std::ranges::adjacent_find(sms) == sms.end());
    must(api().library_unload(library));
}

TEST_CASE("a driver with no partitions says which one is needed") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.3");
    CHECK(fails(cu::Context::partition(gpu(), 8), Kind::unsupported, "CUDA 12.4 or later"));
}

TEST_CASE("asking for more SMs than there are is an error with the numbers") {
    NEEDS_DRIVER(12040);
    const unsigned total = gpu().properties().sm_count;
    const std::string all = std::to_string(total);
    CHECK(fails(cu::Context::partition(gpu(), 0), Kind::invalid_argument, "between 1 and " + all));
    CHECK(fails(cu::Context::partition(gpu(), total + 1), Kind::invalid_argument, "take "));
    CHECK(fails(cu::Context::partition(gpu(), std::array{total, total}), Kind::invalid_argument,
                "its " + all + " SMs are too few"));
}

TEST_CASE("many threads can use one partition, which is current on one at a time") {
    NEEDS_DRIVER(12040);
    const auto part = must(cu::Context::partition(gpu(), 8));
    std::atomic<int> inside = 0;
    const auto use = [&](int value) {
        const auto stream = must(cu::Stream::create(part));
        auto buffer = must(cu::DeviceBuffer<int>::allocate(stream, 1));
        for (int round = 0; round < 20; ++round) {
            must(cu::fill(stream, buffer, value));
            const auto guard = must(part.enter());
            CHECK(++inside == 1);
            std::this_thread::yield();
            --inside;
        }
        CHECK(contents(buffer).front() == value);
    };
    const std::array threads{std::jthread(use, 1), std::jthread(use, 2), std::jthread(use, 3)};
}

TEST_CASE("dropping a partition does not wait for its default stream") {
    NEEDS_DRIVER(12040);
    auto device = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    std::unique_ptr<Gate> gate;
    {
        const auto part = must(cu::Context::partition(gpu(), 8));
        const auto stream = must(cu::Stream::default_of(part));
        gate = std::make_unique<Gate>(stream);
        must(cu::fill(stream, device, 5));
    }
    gate.reset();
    CHECK(contents(device).front() == 5);
    CHECK(context().synchronize());
}
