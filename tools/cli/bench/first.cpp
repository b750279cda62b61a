// The first transfer of a process, which pays for the staging engine's threads and pinned memory.
#include "../generate.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "race.hpp"

namespace cli {
namespace {

constexpr std::size_t size = 64 * mib;

cu::Result<Sample> transfer_once(const BenchOptions& options, bool is_upload, bool is_ours) {
    Bench bench(options);
    const auto stream = FERROCU_TRY(bench.stream());
    auto device = FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(stream.context(), size));
    std::vector<std::byte> host(size);
    generate(host);
    // The GPU's own first work is slow for both sides, and is no part of a transfer.
    FERROCU_TRY(cu::fill(device, std::byte{1}));
    CUstream handle = stream.native();
    return until_landed(
               "", stream,
               [&] {
                   if (is_ours) {
                       return is_upload ? cu::copy(stream, host, device)
                                        : cu::copy(stream, device, host);
                   }
                   return is_upload
                              ? api().memcpy_htod_async(device.native(), host.data(), size, handle)
                              : api().memcpy_dtoh_async(host.data(), device.native(), size, handle);
               })
        .run();
}

/// What a child process says through its pipe.
struct Answer {
    Sample sample;
    std::array<char, 512> error{};
};

cu::Result<Sample> in_new_process(const std::function<cu::Result<Sample>()>& work) {
    Answer answer{{}, {"a new process could not be run"}};
    if (std::array<int, 2> ends{}; pipe(ends.data()) == 0) {
        const pid_t child = fork();
        if (child == 0) {
            const auto result = work();
            answer = {result.value_or(Sample{})};
            if (!result) {
                result.error().message().copy(answer.error.data(), answer.error.size() - 1);
            }
            _exit(write(ends[1], &answer, sizeof answer) == sizeof answer ? 0 : 1);
        }
        close(ends[1]);
        [[maybe_unused]] const auto unchanged_if_short = read(ends[0], &answer, sizeof answer);
        close(ends[0]);
        waitpid(child, nullptr, 0);
    }
    if (answer.error.front() != '\0') {
        return cu::fail(cu::ErrorKind::other, "time a first transfer", answer.error.data());
    }
    return answer.sample;
}

} // namespace

cu::Result<> bench_first(Bench& bench) {
    for (const bool is_upload : {true, false}) {
        const auto contender = [&](const char* name, bool is_ours) {
            return Contender{name, [&, is_ours] {
                                 return in_new_process([&] {
                                     return transfer_once(bench.options, is_upload, is_ours);
                                 });
                             }};
        };
        FERROCU_TRY(bench.run({
            .work = concat("first ", is_upload ? "upload " : "download ", format_size(size)),
            .ours = contender("ferrocu", true),
            .baselines = {contender("driver", false)},
            .repeats = 3,
        }));
    }
    return {};
}

} // namespace cli
