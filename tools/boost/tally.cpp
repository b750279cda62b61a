#include "tally.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include <ferrocu/support.hpp>

namespace ferrocu::boost {
namespace {

using detail::concat;

constexpr const char* tally_name = "ferrocu-boost-report";

constexpr std::array reason_texts{"small",
                                  "not between pageable and device memory",
                                  "managed memory",
                                  "a CUDA array",
                                  "a stream capture",
                                  "the stream was busy",
                                  "no current context",
                                  "another context's memory or stream",
                                  "a forked child",
                                  "the GPU reads pageable memory itself",
                                  "one usable core, or FERROCU_STAGING allows no more",
                                  "FERROCU_DRIVER names another driver",
                                  "arguments for the driver to judge",
                                  "no ring could be had, or all but the start is pinned",
                                  "staging failed"};
static_assert(reason_texts.size() == static_cast<std::size_t>(Reason::count));

/// With no file, forked children share it.
Tally* map_tally(int descriptor) noexcept {
    void* memory = mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE,
                        MAP_SHARED | (descriptor < 0 ? MAP_ANONYMOUS : 0), descriptor, 0);
    return memory != MAP_FAILED ? static_cast<Tally*>(memory) : nullptr;
}

/// On another node, or after the program has ended, the path may lead to any file.
Tally* open_tally(const std::string& path) {
    std::array<char, 64> target{};
    if (readlink(path.c_str(), target.data(), target.size() - 1) < 0 ||
        target.data() != concat("/memfd:", tally_name, " (deleted)")) {
        return nullptr;
    }
    const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (descriptor < 0) {
        return nullptr;
    }
    Tally* tally = map_tally(descriptor);
    close(descriptor);
    return tally;
}

std::array<std::uint64_t, 2> standard_error() noexcept {
    struct stat found{};
    fstat(STDERR_FILENO, &found);
    return {found.st_dev, found.st_ino};
}

void start_for_this_process(Tally& tally) noexcept {
    tally.program = getpid();
    tally.output = standard_error();
}

/// A pipe with no reader must not change how the program ends.
bool write_without_signal(const std::string& text) noexcept {
    sigset_t broken;
    sigset_t before;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    const bool is_written = write(STDERR_FILENO, text.data(), text.size()) > 0;
    if (const timespec now{}; !is_written) {
        sigtimedwait(&broken, nullptr, &now);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return is_written;
}

std::string describe(const Count& count) {
    return concat(count.copies.load(), count.copies == 1 ? " copy, " : " copies, ",
                  detail::format_size(count.bytes));
}

std::string report_of(const Tally& tally) {
    if (tally.processes == 0) {
        return "ferrocu boost: the program never loaded it, so nothing was taken. It used no GPU, "
               "or "
               "opened the driver by a path, an RPATH or an LD_LIBRARY_PATH of its own\n";
    }
    std::string text;
    for (const std::size_t way : {0U, 1U}) {
        text += concat("ferrocu boost: took ",
                       way == 0 ? "uploads: " : "downloads: ", describe(tally.taken.at(way)));
        if (const std::uint64_t time = tally.taken.at(way).nanoseconds; time != 0) {
            std::array<char, 40> rate{};
            std::snprintf(rate.data(), rate.size(), ", at %.1f GB/s",
                          static_cast<double>(tally.taken.at(way).staged_bytes) /
                              static_cast<double>(time));
            text += rate.data();
        }
        text += '\n';
    }
    for (std::size_t reason = 0; reason < reason_texts.size(); ++reason) {
        if (const Count& count = tally.passed.at(reason); count.copies != 0) {
            text += concat("ferrocu boost: passed through: ", describe(count), " (",
                           reason_texts.at(reason), ")\n");
        }
    }
    return text;
}

} // namespace

std::string SharedTally::path_in(pid_t keeper) const {
    return concat("/proc/", keeper, "/fd/", descriptor);
}

SharedTally create_tally() {
    const int descriptor = memfd_create(tally_name, MFD_CLOEXEC);
    Tally* tally = descriptor >= 0 && ftruncate(descriptor, sizeof(Tally)) == 0
                       ? map_tally(descriptor)
                       : nullptr;
    if (tally == nullptr) {
        throw std::system_error(errno, std::generic_category(), "make the report's memory");
    }
    start_for_this_process(*tally);
    return {tally, descriptor};
}

Tally* find_tally() noexcept try {
    const std::string value = detail::setting(report_setting);
    if (value.empty() || detail::parse_switch(value) == false) {
        return nullptr;
    }
    if (Tally* shared = open_tally(value)) {
        return shared;
    }
    Tally* tally = map_tally(-1);
    if (tally != nullptr) {
        start_for_this_process(*tally);
    }
    return tally;
} catch (const std::bad_alloc&) {
    return nullptr;
}

void print_once(Tally& tally) noexcept try {
    if (!tally.is_printed && standard_error() == tally.output) {
        // In one piece, so that the reports of several ranks do not mix.
        tally.is_printed = write_without_signal(report_of(tally));
    }
} catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the program is ending
}

} // namespace ferrocu::boost
