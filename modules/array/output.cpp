#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

import ferrocu.support;
import ferrocu.builtin.number;
import ferrocu.array.output;
import ferrocu.array;

namespace ferrocu::detail {
namespace {

/// The kernel's own limit.
constexpr int most_links = 40;

tl::unexpected<CudaError> system_failure(int code = errno) {
    std::array<char, 128> buffer{};
    return fail(ErrorKind::io, "write", strerror_r(code, buffer.data(), buffer.size()));
}

/// With its slash.
std::string folder_of(const std::string& path) {
    const std::size_t slash = path.rfind('/');
    return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::string real_path(const std::string& path) {
    std::array<char, PATH_MAX> found{};
    return realpath(path.c_str(), found.data()) != nullptr ? found.data() : path;
}

/// The open descriptor that the path names, as /dev/fd/1 does.
std::optional<int> descriptor_at(const std::string& path) {
    const auto number = parse_number(path.substr(path.rfind('/') + 1));
    return number && *number <= INT_MAX && real_path(folder_of(path)) == real_path("/proc/self/fd")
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
    return system_failure(ELOOP);
}

/// A closed pipe or a file size limit would end the process with a signal.
ssize_t write_unsignalled(int descriptor, std::string_view text) {
    sigset_t fatal;
    sigset_t before;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    const ssize_t written = write(descriptor, text.data(), text.size());
    const int code = errno;
    if (written != static_cast<ssize_t>(text.size())) {
        const timespec at_once{};
        sigtimedwait(&fatal, nullptr, &at_once);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    errno = code;
    return written;
}

} // namespace

Output::Output(Output&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), draft_(std::exchange(other.draft_, {})),
      place_(std::move(other.place_)) {}

Output::~Output() {
    if (descriptor_ >= 0) {
        close(descriptor_);
    }
    if (!draft_.empty()) {
        unlink(draft_.c_str());
    }
}

Result<Output> Output::open(const std::string& path) {
    if (path.empty() || path.find('\0') != std::string::npos) {
        return fail(ErrorKind::invalid_argument, "write", "that is not a file name");
    }
    const std::string place = FERROCU_TRY(follow_links(path));
    Output output;
    if (const auto open_already = descriptor_at(place)) {
        if (*open_already == STDOUT_FILENO) {
            fflush(stdout);
        }
        // Opened anew, a file that the shell redirected to would be overwritten from its start.
        output.descriptor_ = fcntl(*open_already, F_DUPFD_CLOEXEC, 0);
    } else if (struct stat found{}; stat(path.c_str(), &found) == 0 && !S_ISREG(found.st_mode)) {
        output.descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
    } else {
        FERROCU_TRY(output.open_draft(place));
    }
    if (output.descriptor_ < 0) {
        return system_failure();
    }
    return output;
}

Result<> Output::open_draft(const std::string& place) {
    struct stat old{};
    const bool replaces = stat(place.c_str(), &old) == 0;
    // Renaming would get round a file's being read-only.
    if (replaces ? faccessat(AT_FDCWD, place.c_str(), W_OK, AT_EACCESS) != 0 : errno != ENOENT) {
        return system_failure();
    }
    static std::atomic<unsigned> serial = 0;
    std::string draft;
    while (descriptor_ < 0) {
        draft = concat(folder_of(place), ".ferrocu-", getpid(), "-", serial++);
        descriptor_ = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                             replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE);
        if (descriptor_ < 0 && errno != EEXIST) {
            return system_failure();
        }
    }
    draft_ = std::move(draft);
    place_ = place;
    if (replaces) {
        // As far as we may: only root can give a file away, and some file systems have no modes.
        [[maybe_unused]] const bool is_owned_as_before =
            fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
            fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
        fchmod(descriptor_, old.st_mode & ACCESSPERMS);
    }
    return {};
}

Result<> Output::write(std::string_view text) const {
    while (!text.empty()) {
        if (const ssize_t written = write_unsignalled(descriptor_, text); written >= 0) {
            text.remove_prefix(static_cast<std::size_t>(written));
        } else if (errno == EAGAIN) {
            pollfd watched{descriptor_, POLLOUT, 0};
            poll(&watched, 1, -1);
        } else if (errno != EINTR) {
            return system_failure();
        }
    }
    return {};
}

Result<> Output::commit() {
    const bool is_direct = draft_.empty();
    // A full or remote disk may fail only now, and the data must be on disk before the rename.
    if ((!is_direct && fsync(descriptor_) != 0 && errno != EINVAL) ||
        close(std::exchange(descriptor_, -1)) != 0 ||
        (!is_direct && rename(draft_.c_str(), place_.c_str()) != 0)) {
        return system_failure();
    }
    draft_.clear();
    return {};
}

} // namespace ferrocu::detail
