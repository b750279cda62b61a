#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>

import ferrocu.support;
import ferrocu.array.signals;
import ferrocu.array.output;

namespace ferrocu::detail {
namespace {

/// The kernel's own limit.
constexpr int most_links = 40;

std::string real_path(const std::string& path) {
    std::array<char, PATH_MAX> found{};
    return realpath(path.c_str(), found.data()) != nullptr ? found.data() : path;
}

/// The open descriptor that the path names, as /dev/fd/1 does.
std::optional<int> descriptor_at(const std::string& path) {
    const auto number = parse_number(path.substr(path.rfind('/') + 1));
    if (!number || *number > INT_MAX) {
        return std::nullopt;
    }
    const std::string folder = real_path(folder_of(path));
    return folder == real_path("/proc/self/fd") || folder == real_path("/proc/thread-self/fd")
               ? std::optional(static_cast<int>(*number))
               : std::nullopt;
}

/// Where the links lead, whether or not anything is there.
Result<std::string> follow_links(std::string path) {
    std::array<char, PATH_MAX> target{};
    for (int links = 0; links <= most_links; ++links) {
        const ssize_t length = readlink(path.c_str(), target.data(), target.size());
        if (length <= 0 || descriptor_at(path)) {
            return path;
        }
        path = concat(target[0] == '/' ? "" : folder_of(path),
                      std::string_view(target.data(), static_cast<std::size_t>(length)));
    }
    return write_failure(ELOOP);
}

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
        return write_failure(errno);
    }
    return {};
}

} // namespace

tl::unexpected<CudaError> write_failure(int code) {
    std::array<char, 128> buffer{};
    return fail(ErrorKind::io, "write", strerror_r(code, buffer.data(), buffer.size()));
}

std::string folder_of(const std::string& path) {
    const std::size_t slash = path.rfind('/');
    return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

OutputFile OutputFile::open(const std::string& path, int flags, unsigned mode) {
    // Opening a named pipe waits for its reader.
    return OutputFile(static_cast<int>(
        TEMP_FAILURE_RETRY(::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode))));
}

OutputFile::~OutputFile() {
    if (descriptor_ >= 0) {
        ::close(descriptor_);
    }
}

Result<> OutputFile::write(std::string_view text) const {
    while (!text.empty()) {
        ssize_t written = 0;
        without_write_signals([&] {
            written = ::write(descriptor_, text.data(), text.size());
            return written == static_cast<ssize_t>(text.size());
        });
        if (written >= 0) {
            text.remove_prefix(static_cast<std::size_t>(written));
        } else if (errno == EAGAIN) {
            pollfd watched{descriptor_, POLLOUT, 0};
            poll(&watched, 1, -1);
        } else if (errno != EINTR) {
            return write_failure(errno);
        }
    }
    return {};
}

Result<> OutputFile::sync() const {
    if (TEMP_FAILURE_RETRY(fsync(descriptor_)) != 0 && errno != EINVAL) {
        return write_failure(errno);
    }
    return {};
}

Result<> OutputFile::close() {
    // Linux has closed it even when it says that it was interrupted.
    if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) {
        return write_failure(errno);
    }
    return {};
}

Result<Output> Output::open(const std::string& path) {
    if (path.empty() || path.find('\0') != std::string::npos) {
        return fail(ErrorKind::invalid_argument, "write", "that is not a file name");
    }
    const std::string place = FERROCU_TRY(follow_links(path));
    const auto open_already = descriptor_at(place);
    if (struct stat found{};
        !open_already && (stat(path.c_str(), &found) != 0 || S_ISREG(found.st_mode))) {
        return Output(FERROCU_TRY(open_draft(place)), place);
    }
    // Opened anew, a file that the shell redirected to would be overwritten from its start.
    OutputFile file = open_already ? OutputFile(fcntl(*open_already, F_DUPFD_CLOEXEC, 0))
                                   : OutputFile::open(path, O_WRONLY);
    if (!file) {
        return write_failure(errno);
    }
    FERROCU_TRY(flush_standard_streams(file.descriptor()));
    return Output(std::move(file), "");
}

Result<> Output::commit() {
    return place_.empty() ? file_.close() : publish_draft(file_, place_);
}

} // namespace ferrocu::detail
