// Signatures, views, names and variables.
#include "authored.hpp"

using namespace test;

TEST_CASE("a typed kernel converts its arguments as a call would") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto add = must(authored().kernel<Add>("add"));
    const auto from = on_gpu(stream, Floats{1, 2, 3});
    auto to = on_gpu(stream, Floats{10, 20, 30});
    must(add.launch(stream, {1, 32}, from, to, 3, 1));
    must(add.launch(stream, {1, 32}, from.as_ptr(), must(to.slice(1)), short{1}, 0.5F));
    must(add.launch(stream, {1, 32}, nullptr, nullptr, 0, 0));
    CHECK(contents(to) == Floats{12, 24.5, 34});
    CHECK(must(add.occupying(context())).threads.x > 0);
    const auto dropped = on_gpu(stream, Floats(3)).span();
    CHECK(fails(add.launch(stream, {}, dropped, to, 1, 0), Kind::expired, "launch add"));
}

TEST_CASE("a signature that is not the kernel's is refused when it is given") {
    NEEDS_AUTHORED()
    const auto add = must(authored().kernel("add"));
    const auto invalid = Kind::invalid_argument;
    CHECK(fails(add.as<void(const float*, float*)>(), invalid, "it takes 4 arguments, not 2"));
    CHECK(fails(add.as<void(const int*, float*, std::size_t, double)>(), invalid,
                "give a signature to add: parameter 1 is given as const int*"));
    CHECK(fails(add.as<void(const float*, float*, std::size_t, float)>(), invalid, "parameter 4"));
    // It would pass for a reader.
    CHECK(fails(add.as<void(const float*, const float*, std::size_t, double)>(), invalid,
                "parameter 2 is given as const float*, and the kernel takes float*"));
}

TEST_CASE("a parameter's const decides whether a launch reads or writes") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto module = authored();
    const auto add = must(module.kernel<Add>("add"));
    const auto weigh = must(module.kernel<Weigh>("weigh"));
    auto shared = on_gpu(stream, Floats(4));
    auto one = on_gpu(stream, Floats(4));
    auto other = on_gpu(stream, Floats(4));
    const auto adding = [&](auto& from, auto& to) {
        return [&](const cu::Stream& on) { return add.launch(on, {1, 4}, from, to, 4, 1); };
    };
    const auto weighing = [&](auto& from, auto& to) {
        return [&](const cu::Stream& on) { return weigh.launch(on, {1, 4}, from, to); };
    };
    CHECK_FALSE(waits_for(adding(shared, one), weighing(shared, other)));
    CHECK(waits_for(adding(shared, one), weighing(other, shared)));
    CHECK(waits_for(weighing(one, shared), adding(shared, other)));
}

TEST_CASE("a view passes to a kernel with no signature, and is tracked") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto module = authored();
    const auto weigh = must(module.kernel("weigh"));
    must(cu::copy(stream, Floats{1, 2, 3, 4}, must(module.global<float>("weights"))));
    auto from = on_gpu(stream, Floats(5, 2));
    auto to = on_gpu(stream, Floats(5));
    CHECK(waits_for([&](const cu::Stream& on) { return cu::fill(on, from, 3.0F); },
                    [&](const cu::Stream& on) {
                        return weigh.launch(on, {1, 2}, cu::view(from), cu::view(to));
                    }));
    CHECK(contents(to) == Floats{3, 6, 9, 12, 3});
    CHECK(cu::view(to).value().size() == 5);
    CHECK(fails(weigh.launch(stream, {}, from, to), Kind::invalid_argument, "argument 1 has 8 B"));
    const auto stale = cu::view(from);
    from = {};
    CHECK(fails(weigh.launch(stream, {}, stale, cu::view(to)), Kind::expired));
}

TEST_CASE("a view's elements are checked, and the kernel's own say whether it is written") {
    using cu::View;
    const auto invalid = Kind::invalid_argument;
    const auto stream = new_stream();
    const auto weigh = must(authored().kernel("weigh"));
    auto from = on_gpu(stream, Floats{1});
    auto to = on_gpu(stream, Floats{0});
    CHECK(fails(weigh.as<void(View<const int>, View<float>)>(), invalid, "parameter 1"));
    CHECK(fails(weigh.as<void(View<const float>, View<const float>)>(), invalid, "parameter 2"));
    CHECK(fails(weigh.launch(stream, {}, cu::view(from), cu::view(must(to.cast<char>()))), invalid,
                "argument 2 is ferrocu::View<char>"));
    auto other = on_gpu(stream, Floats{0});
    CHECK(waits_for(
        [&](const cu::Stream& on) {
            return weigh.launch(on, {}, cu::view(from), cu::view(cu::DeviceSpan<const float>(to)));
        },
        [&](const cu::Stream& on) { return cu::copy(on, to, other); }));
}

TEST_CASE("an index beyond a view stops the kernel") {
    NEEDS_AUTHORED()
    IN_NEW_PROCESS("FERROCU_SIM_LEAKS=ignore")
    const auto stream = new_stream();
    auto data = on_gpu(stream, Floats(8));
    must(must(authored().kernel<Weigh>("weigh"))
             .launch(stream, {}, must(data.slice(0, 2)), must(data.slice(4))));
    CHECK(stream.synchronize().error().code() == CUDA_ERROR_ASSERT);
}

TEST_CASE("a module lists its kernels by names that it takes") {
    NEEDS_AUTHORED()
    const auto module = authored();
    const auto names = must(module.kernel_names());
    CHECK(names == std::vector<std::string>{"add", "clear(float*)", "clear(int*)", "fetch",
                                            "maths::negate<float>", "maths::negate<int>",
                                            "pass_round", "sample", "sample_pixel", "weigh"});
    for (const std::string& name : names) {
        CHECK(must(module.kernel(name)).name() == name);
    }
    const auto stream = new_stream();
    auto value = on_gpu(stream, std::vector{7});
    must(must(module.kernel(" maths::negate< int > ")).launch(stream, {}, value));
    CHECK(must(cu::read_value(stream, value)) == -7);
    must(must(module.kernel("_Z5clearPi")).launch(stream, {}, value));
    CHECK(must(cu::read_value(stream, value)) == 0);
}

TEST_CASE("a wrong name's error has the near ones") {
    NEEDS_AUTHORED()
    const auto module = authored();
    const auto says = [&](const std::string& name, const char* words) {
        return fails(module.kernel(name), Kind::invalid_argument, words);
    };
    CHECK(says("wiegh", R"(did you mean "weigh"?)"));
    CHECK(says("PassRound", R"(did you mean "pass_round"?)"));
    CHECK(says("negate", R"(did you mean "maths::negate<float>" or "maths::negate<int>"?)"));
    CHECK(says("clear", R"x(ask for "clear(float*)" or "clear(int*)")x"));
    CHECK(says("transpose", R"(it has "add", )"));
    CHECK(says(std::string(mib, 'x'), "and 5 more"));
}

TEST_CASE("a variable is a span, which the module's launches are ordered with") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto module = authored();
    const auto weigh = must(module.kernel<Weigh>("weigh"));
    auto from = on_gpu(stream, Floats(4, 1));
    auto to = on_gpu(stream, Floats(4));
    const auto launch = [&](const cu::Stream& on) { return weigh.launch(on, {1, 4}, from, to); };
    const auto weights = must(module.global<float>("weights"));
    const auto launches = must(module.global<const unsigned>("launches"));
    CHECK(weights.size() == 4);
    CHECK(must(weights.context()) == context());
    CHECK(contents(must(module.global<int>("tables::primes"))) == std::vector{2, 3, 5});

    CHECK(waits_for([&](const cu::Stream& on) { return cu::fill(on, weights, 6.0F); }, launch));
    CHECK(contents(to) == Floats(4, 6));
    auto count = must(cu::PinnedBuffer<unsigned>::allocate(context(), 1));
    CHECK(waits_for(launch, [&](const cu::Stream& on) { return cu::copy(on, launches, count); }));
    CHECK(count[0] == 2);
    CHECK_FALSE(
        waits_for([&](const cu::Stream& on) { return cu::fill(on, weights.unordered(), 6.0F); },
                  [&](const cu::Stream& on) { return cu::copy(on, launches, count); }));

    const auto graph = must(cu::Graph::capture(stream, [&] { return launch(stream); }));
    CHECK(waits_for([&](const cu::Stream& on) { return graph.launch(on); },
                    [&](const cu::Stream& on) { return cu::copy(on, launches, count); }));
    CHECK(count[0] == 3);
}

TEST_CASE("a variable that is missing, of another size or unloaded is an error") {
    NEEDS_AUTHORED()
    std::optional module = authored();
    CHECK(fails(module->global<int>("wieghts"), Kind::invalid_argument,
                R"(find variable "wieghts")"));
    CHECK(fails(module->global<int>("::"), Kind::invalid_argument, "no __device__"));
    CHECK(fails(module->global<double>("tables::primes"), Kind::invalid_argument, "12 bytes"));
    const auto weights = must(module->global<float>("weights"));
    module.reset();
    CHECK(fails(cu::fill(weights, 1.0F), Kind::expired));
}

static_assert(
    cu::Grid().with({.cooperative = true, .priority = 1}).with({.dependent = true}).options ==
    cu::LaunchOptions{.cooperative = true, .dependent = true, .priority = 1});
