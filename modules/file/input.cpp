#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

import ferrocu.stream.detail;
import ferrocu.memory.raw;
import ferrocu.file.input;

namespace ferrocu::detail {
namespace {

/// Some of the kernel's own files refuse a larger read.
constexpr std::size_t largest_read = 2 * mib;

/// No value for what can be read only in order.
Result<std::optional<FileVersion>> version_of(const Descriptor& file) {
    struct stat found{};
    if (fstat(file.descriptor(), &found) != 0) {
        return io_failure(errno);
    }
    if (S_ISDIR(found.st_mode)) {
        return io_failure(EISDIR);
    }
    if (!S_ISREG(found.st_mode) && !S_ISBLK(found.st_mode)) {
        return std::nullopt;
    }
    const off_t size =
        S_ISBLK(found.st_mode) ? lseek(file.descriptor(), 0, SEEK_END) : found.st_size;
    if (size < 0) {
        return io_failure(errno);
    }
    // Wrapping, since a file may have any date.
    const std::uint64_t modified =
        static_cast<std::uint64_t>(found.st_mtim.tv_sec) * 1'000'000'000U +
        static_cast<std::uint64_t>(found.st_mtim.tv_nsec);
    return FileVersion{found.st_ino, static_cast<std::uint64_t>(size),
                       static_cast<std::int64_t>(modified)};
}

} // namespace

Result<> on_path(const char* verb, const std::string& path, FunctionRef<Result<>()> work) {
    return catch_as_error(verb, work).map_error([&](const CudaError& error) {
        const std::string operation = concat(verb, " ", quote_path(path));
        // An allocation's own operation says how much was needed.
        return error.kind() == ErrorKind::out_of_memory && error.operation() != verb
                   ? CudaError(error.kind(), operation, error.message(), error.code())
                   : error.during(operation);
    });
}

Result<> refuse_file_capture(const Stream& stream) {
    return refuse_capture(stream, "use a file",
                          "the stream is being captured, and a graph cannot use a file");
}

tl::unexpected<CudaError> ends_early(std::uint64_t size, std::uint64_t needed) {
    return fail(ErrorKind::io, "read",
                concat("it is cut short: it ends at byte ", size, ", and should reach ", needed));
}

Result<std::shared_ptr<const Input>> Input::open(const std::string& path, Kinds kinds) {
    const auto [target, open_already] = FERROCU_TRY(follow_links(path));
    const bool is_any = kinds == Kinds::any;
    // A socket or another user's pipe cannot be opened anew, and a named pipe waits for a writer.
    Descriptor file = open_already ? Descriptor::duplicate(*open_already)
                                   : Descriptor::open(path, O_RDONLY | (is_any ? 0 : O_NONBLOCK));
    if (!file && errno == ENOENT && target != path) {
        return fail(ErrorKind::io, "read",
                    "it is a link to the missing file " + quote_path(target));
    }
    if (!file) {
        return io_failure(errno);
    }
    auto input = std::make_shared<Input>(std::move(file));
    input->version = FERROCU_TRY(version_of(input->file));
    if (!input->version && !is_any) {
        return fail(ErrorKind::io, "read", "it is not a regular file");
    }
    return input;
}

Result<std::size_t> Input::fill(std::uint64_t offset, std::span<std::byte> to) const {
    std::size_t done = 0;
    while (done < to.size()) {
        const std::size_t wanted = std::min(to.size() - done, largest_read);
        const ssize_t got = version ? pread(file.descriptor(), to.data() + done, wanted,
                                            static_cast<off_t>(offset + done))
                                    : ::read(file.descriptor(), to.data() + done, wanted);
        if (got > 0) {
            done += static_cast<std::size_t>(got);
            if (!version) {
                position_ += static_cast<std::size_t>(got);
            }
        } else if (got == 0) {
            break;
        } else if (errno == EAGAIN) {
            pollfd watched{file.descriptor(), POLLIN, 0};
            poll(&watched, 1, -1);
        } else if (errno != EINTR) {
            return io_failure(errno, offset + done);
        }
    }
    return done;
}

Result<std::size_t> Input::read_up_to(std::uint64_t offset, std::span<std::byte> to) const {
    if (version) {
        return fill(offset, to);
    }
    const std::scoped_lock lock(mutex_);
    if (offset < position_) {
        return fail(ErrorKind::io, "read",
                    concat("a pipe is read only once, and this one has passed byte ", offset));
    }
    std::vector<std::byte> skipped(std::min<std::uint64_t>(offset - position_, 64 * kib));
    while (position_ < offset) {
        const std::size_t wanted = std::min<std::uint64_t>(offset - position_, skipped.size());
        if (FERROCU_TRY(fill(position_, {skipped.data(), wanted})) < wanted) {
            return 0;
        }
    }
    return fill(offset, to);
}

Result<> Input::read(std::uint64_t offset, std::span<std::byte> to) const {
    const std::size_t got = FERROCU_TRY(read_up_to(offset, to));
    if (got == to.size()) {
        return {};
    }
    const auto now = FERROCU_TRY(version_of(file));
    const std::scoped_lock lock(mutex_);
    return ends_early(got != 0 ? offset + got : std::min(offset, now ? now->size : position_),
                      offset + to.size());
}

Result<std::string> Input::read_text(std::uint64_t offset, std::size_t most) const {
    std::string text;
    for (std::size_t filled = 0; filled < most;) {
        text.resize(std::min(most, std::max(2 * filled, 64 * kib)));
        const std::span<char> room(text.data() + filled, text.size() - filled);
        filled += FERROCU_TRY(read_up_to(offset + filled, std::as_writable_bytes(room)));
        if (filled < text.size()) {
            text.resize(filled);
            break;
        }
    }
    return text;
}

Result<> Input::check_reaches(std::uint64_t end) const {
    // The files in /proc say that they are empty.
    return version && version->size != 0 && version->size < end ? ends_early(version->size, end)
                                                                : Result<>();
}

Result<> Input::check_is(const FileVersion& wanted) const {
    const FileVersion now = FERROCU_TRY(version_of(file)).value_or(wanted);
    if (now.size < wanted.size && now.inode == wanted.inode) {
        return ends_early(now.size, wanted.size);
    }
    if (now.size != wanted.size || now.inode != wanted.inode ||
        now.modified_ns != wanted.modified_ns) {
        return fail(ErrorKind::io, "read", "it has changed since its header was read");
    }
    return {};
}

} // namespace ferrocu::detail
