// The process that reports for a program which never loads the library, or which ends with no exit
// handlers.
#include "launcher.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include <ferrocu/support.hpp>

namespace ferrocu::boost {
namespace {

[[noreturn]] void report_after_parent(const SharedTally& shared) noexcept {
    // A pipe that it held open would not end when the program closed it.
    for (const auto& entry :
         detail::list_folder("/proc/self/fd").value_or(std::vector<detail::FolderEntry>())) {
        const auto number = static_cast<int>(detail::parse_number(entry.name).value_or(0));
        if (number != STDERR_FILENO && number != shared.descriptor) {
            close(number);
        }
    }
    prctl(PR_SET_NAME, "ferrocu-report");
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGHUP);
    while (getppid() == shared.tally->program) {
        sigwaitinfo(&awaited, nullptr);
    }
    print_once(*shared.tally);
    _exit(0);
}

} // namespace

Tally& start_reporter() {
    const SharedTally shared = create_tally();
    // What is sent to the program's group, as by Ctrl-C, is not for the reporter.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    // Unlike fork's child, one with no exit signal is not among those that the program waits for.
    const auto child = static_cast<pid_t>(syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L));
    if (child == 0) {
        report_after_parent(shared);
    }
    const int error = errno;
    sigprocmask(SIG_SETMASK, &before, nullptr);
    if (child < 0) {
        throw std::system_error(error, std::generic_category(), "start the reporter");
    }
    setenv(report_setting, shared.path_in(child).c_str(), 1);
    return *shared.tally;
}

} // namespace ferrocu::boost
