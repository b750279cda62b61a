// The counts behind `--report`, which the boosted processes and the command share.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace ferrocu::boost {

enum class Direction { up, down };

/// Why a copy is left to the driver.
enum class Reason {
    small,
    not_pageable,
    managed,
    array,
    capture,
    busy_stream,
    no_context,
    other_context,
    forked_child,
    coherent_gpu,
    one_thread,
    other_driver,
    arguments,
    not_staged,
    failed,
    count,
};

struct Count {
    void add(std::uint64_t size) noexcept {
        copies.fetch_add(1, std::memory_order_relaxed);
        bytes.fetch_add(size, std::memory_order_relaxed);
    }

    std::atomic<std::uint64_t> copies;
    std::atomic<std::uint64_t> bytes;
};

struct Taken : Count {
    /// The engine's part, without the driver's start of each copy and the wait for earlier work.
    std::atomic<std::uint64_t> staged_bytes;
    std::atomic<std::uint64_t> nanoseconds;
};

/// It lives in shared memory, where it starts as zeros.
struct Tally {
    std::array<Taken, 2> taken;
    std::array<Count, static_cast<std::size_t>(Reason::count)> passed;
    /// The processes that have loaded the library.
    std::atomic<std::uint32_t> processes;
    /// The one whose exit ends the count.
    pid_t program;
    /// The device and inode of its standard error at the start.
    std::array<std::uint64_t, 2> output;
    std::atomic<bool> is_printed;
};

inline constexpr const char* report_setting = "FERROCU_BOOST_REPORT";

/// A new tally for this process, and the path by which others can open it while `descriptor` is
/// open in the process `keeper`.
struct SharedTally {
    [[nodiscard]] std::string path_in(pid_t keeper) const;

    Tally* tally;
    int descriptor;
};

/// Throws `std::system_error`.
[[nodiscard]] SharedTally create_tally();

/// The tally that `report_setting` names, or a new one if this process is to report by itself. Null
/// if no report is wanted.
[[nodiscard]] Tally* find_tally() noexcept;

/// Writes the report to standard error, unless that has been done or it is now another file.
void print_once(Tally& tally) noexcept;

} // namespace ferrocu::boost
