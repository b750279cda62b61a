#include <unistd.h>

#include <cerrno>
#include <csignal>

import ferrocu.support;
import ferrocu.array.signals;

namespace ferrocu::detail {
namespace {

/// What terminals, `kill`, timers and batch schedulers send. By default each ends the process.
constexpr std::array ending_signals{SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                    SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};

/// A forked child inherits the handler, but no delay.
std::atomic<pid_t> delaying_process = 0;
std::atomic<int> delayed_signal = 0;
SpinLock delays_lock;
int delay_count = 0;

sigset_t signal_set(std::span<const int> numbers) {
    sigset_t set;
    sigemptyset(&set);
    for (const int number : numbers) {
        sigaddset(&set, number);
    }
    return set;
}

/// Leaves any other action alone, so that the program's own handlers stay.
void swap_handler(int number, sighandler_t from, sighandler_t to) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == from) {
        action = {};
        action.sa_handler = to;
        action.sa_flags = SA_RESTART;
        sigaction(number, &action, nullptr);
    }
}

void send_delayed_signal() {
    if (const int number = delayed_signal.exchange(0); number != 0) {
        signal(number, SIG_DFL);
        kill(getpid(), number);
    }
}

void delay_signal(int number) {
    delayed_signal = number;
    if (delaying_process != getpid()) {
        send_delayed_signal();
    }
}

bool try_begin_delay() {
    const std::scoped_lock lock(delays_lock);
    if (delay_count != 0 && delaying_process != getpid()) {
        // They were the parent's, at a fork.
        delay_count = 0;
        delayed_signal = 0;
    }
    // Delays that kept overlapping would put a signal off for ever.
    if (delayed_signal != 0) {
        return false;
    }
    if (delay_count++ == 0) {
        delaying_process = getpid();
        for (const int number : ending_signals) {
            swap_handler(number, SIG_DFL, delay_signal);
        }
    }
    return true;
}

/// Blocks the signals that a write raises, and `others`.
bool write_while_blocking(std::span<const int> others, const std::function<bool()>& write) {
    const sigset_t raised = signal_set(std::array{SIGPIPE, SIGXFSZ});
    sigset_t blocked = signal_set(others);
    sigorset(&blocked, &blocked, &raised);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    bool is_whole = false;
    const auto unblock = gsl::finally([&] {
        const int code = errno;
        if (!is_whole) {
            const timespec at_once{};
            sigtimedwait(&raised, nullptr, &at_once);
        }
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
        errno = code;
    });
    is_whole = write();
    return is_whole;
}

} // namespace

bool without_write_signals(const std::function<bool()>& write) {
    return write_while_blocking({}, write);
}

bool without_interruption(const std::function<bool()>& write) {
    // Only these, so that a process that is stuck on a full pipe can still be ended.
    std::vector<int> interrupting;
    for (int number = 1; number < NSIG; ++number) {
        if (struct sigaction action{};
            sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN && (action.sa_flags & SA_RESTART) == 0) {
            interrupting.push_back(number);
        }
    }
    return write_while_blocking(interrupting, write);
}

// Blocking keeps the program's own handler, which may exit, off this thread. It is not enough for
// the default action, since any other thread can take the signal and so end the process.
TerminationDelay::TerminationDelay() {
    blocked_.reserve(ending_signals.size());
    for (Backoff backoff; !try_begin_delay();) {
        backoff.pause();
    }
    const sigset_t ending = signal_set(ending_signals);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &ending, &before);
    std::copy_if(ending_signals.begin(), ending_signals.end(), std::back_inserter(blocked_),
                 [&](int number) { return sigismember(&before, number) == 0; });
}

TerminationDelay::~TerminationDelay() {
    {
        const std::scoped_lock lock(delays_lock);
        if (--delay_count == 0) {
            for (const int number : ending_signals) {
                swap_handler(number, delay_signal, SIG_DFL);
            }
            delaying_process = 0;
            send_delayed_signal();
        }
    }
    const sigset_t blocked = signal_set(blocked_);
    pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
}

} // namespace ferrocu::detail
