#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <iostream>

import ferrocu.support;
import ferrocu.array.signals;
import ferrocu.array.output;

namespace ferrocu::detail {
namespace {

/// /dev/tty is another name for a terminal, with an inode of its own.
bool share_destination(int one, int other) {
    struct stat first{};
    struct stat second{};
    return (fstat(one, &first) == 0 && fstat(other, &second) == 0 &&
            first.st_dev == second.st_dev && first.st_ino == second.st_ino) ||
           (isatty(one) != 0 && isatty(other) != 0);
}

template <class Buffer>
bool flush_buffer(Buffer* buffer) {
    return buffer == nullptr || buffer->pubsync() == 0;
}

/// Sends on what the program has printed to the same destination, so that it comes first.
/// The C++ streams have buffers of their own after `sync_with_stdio(false)`.
Result<> flush_standard_streams(int descriptor) {
    const auto flush_output = [] {
        return flush_buffer(std::cout.rdbuf()) && flush_buffer(std::wcout.rdbuf()) &&
               fflush(stdout) == 0;
    };
    const auto flush_errors = [] {
        return flush_buffer(std::clog.rdbuf()) && flush_buffer(std::wclog.rdbuf()) &&
               fflush(stderr) == 0;
    };
    if ((share_destination(descriptor, STDOUT_FILENO) && !without_interruption(flush_output)) ||
        (share_destination(descriptor, STDERR_FILENO) && !without_interruption(flush_errors))) {
        return io_failure(errno);
    }
    return {};
}

} // namespace

Result<Output> Output::open(const std::string& path) {
    const auto [place, open_already] = FERROCU_TRY(follow_links(path));
    if (struct stat found{};
        !open_already && (stat(path.c_str(), &found) != 0 || S_ISREG(found.st_mode))) {
        return Output(FERROCU_TRY(open_draft(place)), place);
    }
    // Opened anew, a file that the shell redirected to would be overwritten from its start.
    Descriptor file =
        open_already ? Descriptor::duplicate(*open_already) : Descriptor::open(path, O_WRONLY);
    if (!file) {
        return io_failure(errno);
    }
    FERROCU_TRY(flush_standard_streams(file.descriptor()));
    return Output(std::move(file), "");
}

Result<> Output::write(std::string_view text) {
    return file_.write(text, std::exchange(written_, written_ + text.size()));
}

Result<> Output::commit() {
    return place_.empty() ? file_.close() : publish_draft(file_, place_);
}

} // namespace ferrocu::detail
