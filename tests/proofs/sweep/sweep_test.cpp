// Every public operation under every fault. The other files of this folder hold the table.
#include <cstdio>
#include <sstream>

#include "sweep.hpp"

using namespace sweep;

namespace {

/// Small, because each sticky fault strands the addresses that were reserved for a GPU's memory.
constexpr const char* machine = "FERROCU_SIM_GPUS=h100/4GiB,h100/4GiB";
constexpr std::string_view marker = "tally: ";

/// Runs this case again with these settings, and adds the faults that it tried to the sum.
void add_child(Tally& sum, std::vector<std::string> settings) {
    const Outcome outcome = run_this_case(std::move(settings));
    expect_success(outcome);
    if (const std::size_t at = outcome.output.find(marker); at != std::string::npos) {
        Tally tally;
        std::istringstream(outcome.output.substr(at + marker.size())) >> tally.passing >>
            tally.sticky >> tally.no_pinned_memory;
        sum.passing += tally.passing;
        sum.sticky += tally.sticky;
        sum.no_pinned_memory += tally.no_pinned_memory;
    }
}

void tell_parent(const Tally& tally) {
    std::printf("%s%ju %ju %ju\n", std::string(marker).c_str(), tally.passing, tally.sticky,
                tally.no_pinned_memory);
}

void report(const char* what, const Tally& sum) {
    CHECK(sum.passing > 0);
    CHECK(sum.sticky > 0);
    std::printf("%s: tried %ju passing and %ju sticky faults\n", what, sum.passing, sum.sticky);
}

Rows table() {
    Rows all;
    for (const Rows& rows :
         {context_rows(), kernel_rows(), memory_rows(), transfer_rows(), c_rows()}) {
        all.insert(all.end(), rows.begin(), rows.end());
    }
    return all;
}

/// What a process does only once: loading the driver, and each thing that starts when needed.
cu::Result<> first_uses() {
    const auto workspace = FERROCU_TRY(cu::Workspace::standard(FERROCU_TRY(cu::Device::best())));
    const cu::Stream& stream = workspace.stream();
    const auto series = FERROCU_TRY(cu::make_series(stream, staged_count, 1));
    const auto values = FERROCU_TRY(cu::download(stream, series));
    CHECK(std::ranges::equal(values, pattern(staged_count)));
    return {};
}

} // namespace

TEST_CASE("each operation meets each fault") {
    const Rows rows = table();
    if (const char* index = std::getenv("FERROCU_TEST_ROW")) {
        return tell_parent(sweep_row(rows.at(std::stoul(index))));
    }
    SIMULATOR_ONLY()
    Tally sum;
    for (std::size_t i = 0; i < rows.size(); ++i) {
        INFO("row ", i, ": ", std::string(rows[i].name));
        add_child(sum,
                  {machine, "FERROCU_SIM_LEAKS=ignore", "FERROCU_TEST_ROW=" + std::to_string(i)});
    }
    report("the table", sum);
    CHECK(sum.no_pinned_memory > 0);
    std::printf(
        "its %zu rows also ran with no threads and with no pinned memory, which %ju asked for\n",
        rows.size(), sum.no_pinned_memory);
}

TEST_CASE("each driver call of a process's first use fails") {
    if (is_child()) {
        const bool is_sticky = cu::detail::setting("FERROCU_SIM_FAIL").ends_with("address");
        const auto result = first_uses();
        const std::uint64_t faults = ferrocu_sim()->faults_fired();
        ferrocu_sim()->fail(nullptr);
        CHECK((result || (faults == 1 && result.error().is_sticky() == is_sticky)));
        if (!is_sticky) {
            must(first_uses());
            CHECK(current_context() == nullptr);
        }
        return tell_parent(is_sticky ? Tally{.sticky = faults} : Tally{.passing = faults});
    }
    SIMULATOR_ONLY()
    Tally sum;
    for (const auto& [error, tried] :
         {std::pair("", &sum.passing), {":ILLEGAL_ADDRESS", &sum.sticky}}) {
        for (std::uint64_t call = 1; call == *tried + 1; ++call) {
            const std::string fault = "FERROCU_SIM_FAIL=*:" + std::to_string(call) + error;
            CAPTURE(fault);
            add_child(sum, {fault, "FERROCU_SIM_LEAKS=fail"});
        }
    }
    report("first use", sum);
}

TEST_CASE("each driver call of opening another process's memory and event fails") {
    SIMULATOR_ONLY()
    constexpr const char* setting = "FERROCU_TEST_HANDLES";
    std::array<cu::IpcHandle, 3> handles{};
    const auto bytes = std::as_writable_bytes(std::span(handles));
    if (!is_child()) {
        auto buffer = must(Buffer::allocate(context(), Trial::count));
        must(cu::copy(pattern(Trial::count), buffer));
        const auto event = must(cu::create_ipc_event(context()));
        auto pooled = on_gpu(new_stream(), pattern(Trial::count));
        handles = {must(cu::export_ipc(buffer)), must(cu::export_ipc(event)),
                   must(cu::export_ipc(pooled))};
        std::string text = std::string(setting) + "=";
        for (const std::byte byte : bytes) {
            text += std::to_string(static_cast<int>(byte)) + " ";
        }
        Tally sum;
        add_child(sum, {text, "FERROCU_SIM_LEAKS=ignore"});
        return report("opening IPC handles", sum);
    }
    std::istringstream text(std::getenv(setting));
    for (std::byte& byte : bytes) {
        int number = 0;
        text >> number;
        byte = static_cast<std::byte>(number);
    }
    const auto open_both = [&](Trial& t) {
        for (const cu::IpcHandle& handle : {handles[0], handles[2]}) {
            auto opened = TRIED(cu::open_ipc_buffer<int>(t.context, handle));
            CHECK(contents(opened) == t.known);
            t.drop(opened);
        }
        t.with([&] { return cu::open_ipc_event(t.context, handles[1]); },
               [](const cu::Event& event) { must(event.synchronize()); });
    };
    tell_parent(sweep_row({"opening IPC handles", open_both}));
}

TEST_CASE("the table has every C function that can call the driver") {
    ON_MACHINE(machine)
    const auto listed =
        run({"nm", "--dynamic", "--defined-only", "--portability", built("capi/libferrocu.so.0")});
    if (listed.status == 127) {
        SKIP("needs nm");
    }
    for (const Row& row : c_rows()) {
        Trial trial(Trouble::none, 0);
        row.run(trial);
    }
    tried_c_functions().insert(
        {"ferrocu_version", "ferrocu_status_name", "ferrocu_last_error", "ferrocu_last_status",
         "ferrocu_set_error_handler", "ferrocu_print_error", "ferrocu_print_error_and_exit",
         "ferrocu_pending_release", "ferrocu_element_type_name", "ferrocu_tensor_file_close",
         "ferrocu_grid_covering", "ferrocu_module_destroy", "ferrocu_graph_destroy",
         "ferrocu_unchecked_failure", "get_gpu_ind", "gpu_range_start", "gpu_range_stop"});
    std::istringstream lines(listed.output);
    for (std::string line; std::getline(lines, line);) {
        if (!line.starts_with("_Z")) {
            CHECK_MESSAGE(tried_c_functions().contains(line.substr(0, line.find(' '))), line);
        }
    }
}
