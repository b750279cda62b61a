#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>

import ferrocu.support;
import ferrocu.array.descriptor;
import ferrocu.array.signals;

namespace ferrocu::detail {
namespace {

/// The kernel's own limit.
constexpr int most_links = 40;

/// The open descriptor that the path names, as /dev/fd/1 does.
std::optional<int> descriptor_at(const std::string& path) {
    const auto number = parse_number(path.substr(path.rfind('/') + 1));
    if (!number || *number > INT_MAX) {
        return std::nullopt;
    }
    const auto resolved = [](const std::string& given) { return real_path(given).value_or(given); };
    const std::string folder = resolved(folder_of(path));
    return folder == resolved("/proc/self/fd") || folder == resolved("/proc/thread-self/fd")
               ? std::optional(static_cast<int>(*number))
               : std::nullopt;
}

} // namespace

tl::unexpected<CudaError> io_failure(int code, std::optional<std::uint64_t> offset) {
    std::array<char, 128> buffer{};
    return fail(ErrorKind::io, "use a file",
                concat(strerror_r(code, buffer.data(), buffer.size()),
                       offset ? concat(" at byte ", *offset) : ""));
}

std::string folder_of(const std::string& path) {
    const std::size_t slash = path.rfind('/');
    return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

Result<LinkTarget> follow_links(std::string path) {
    if (path.empty() || path.find('\0') != std::string::npos) {
        return fail(ErrorKind::invalid_argument, "open", "that is not a file name");
    }
    std::array<char, PATH_MAX> target{};
    for (int links = 0; links <= most_links; ++links) {
        const ssize_t length = readlink(path.c_str(), target.data(), target.size());
        if (const auto descriptor = descriptor_at(path); length <= 0 || descriptor) {
            return LinkTarget{path, descriptor};
        }
        path = concat(target[0] == '/' ? "" : folder_of(path),
                      std::string_view(target.data(), static_cast<std::size_t>(length)));
    }
    return io_failure(ELOOP);
}

Descriptor Descriptor::open(const std::string& path, int flags, unsigned mode) {
    // Opening a named pipe waits for its other end.
    return Descriptor(static_cast<int>(
        TEMP_FAILURE_RETRY(::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode))));
}

Descriptor Descriptor::duplicate(int descriptor) {
    return Descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
}

Descriptor::~Descriptor() {
    if (descriptor_ >= 0) {
        ::close(descriptor_);
    }
}

std::string Descriptor::own_path() const {
    return concat("/proc/self/fd/", descriptor_);
}

Result<> Descriptor::write(std::string_view text, std::uint64_t offset) const {
    while (!text.empty()) {
        ssize_t written = 0;
        without_write_signals([&] {
            written = ::write(descriptor_, text.data(), text.size());
            return written == static_cast<ssize_t>(text.size());
        });
        if (written >= 0) {
            text.remove_prefix(static_cast<std::size_t>(written));
            offset += static_cast<std::size_t>(written);
        } else if (errno == EAGAIN) {
            pollfd watched{descriptor_, POLLOUT, 0};
            poll(&watched, 1, -1);
        } else if (errno != EINTR) {
            return io_failure(errno, offset);
        }
    }
    return {};
}

Result<> Descriptor::sync() const {
    if (TEMP_FAILURE_RETRY(fsync(descriptor_)) != 0 && errno != EINVAL) {
        return io_failure(errno);
    }
    return {};
}

Result<> Descriptor::close() {
    // Linux has closed it even when it says that it was interrupted.
    if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) {
        return io_failure(errno);
    }
    return {};
}

} // namespace ferrocu::detail
