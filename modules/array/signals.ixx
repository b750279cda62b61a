/// Keeping signals from spoiling a write.
export module ferrocu.array.signals;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

/// Calls `write`, which says whether it wrote everything, so that a closed pipe or a file size
/// limit gives only an error and no signal. `errno` is left as `write` set it.
bool without_write_signals(const std::function<bool()>& write);

/// The same, and no handler interrupts it. For stdio, which drops its buffer at an `EINTR`.
bool without_interruption(const std::function<bool()>& write);

/// While one exists, a signal that asks the process to end, such as SIGTERM, is put off. For the
/// steps that would leave a stray or half-written file.
class TerminationDelay {
public:
    TerminationDelay();
    TerminationDelay(const TerminationDelay&) = delete;
    TerminationDelay& operator=(const TerminationDelay&) = delete;
    ~TerminationDelay();

private:
    /// Those that this thread was not blocking already.
    std::vector<int> blocked_;
};

} // namespace ferrocu::detail
} // extern "C++"
