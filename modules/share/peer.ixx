/// Kernels on one GPU using the memory of another. `copy` works without this.
export module ferrocu.share:peer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.context;

extern "C++" {
export namespace ferrocu {

/// Whether kernels on `from` could be given access to memory on `to`. A GPU can reach itself.
[[nodiscard]] Result<bool> can_access_peer(const Device& from, const Device& to);

/// Whether kernels in `from` have access to memory in `to`, whoever enabled it.
///
/// The driver has no such query, so if access is off this turns it on and off again.
[[nodiscard]] Result<bool> is_peer_access_enabled(const Context& from, const Context& to);

/// Keeps peer access on, for every kind of device memory that the library allocates, present and
/// future. Guards are counted, and may be dropped in any order on any thread.
///
/// The last one turns off what the first turned on, once the library's streams in the accessing
/// context are idle. Access that other code had enabled stays on.
class [[nodiscard]] PeerAccess {
public:
    /// Lets kernels in `from` use memory in `to`.
    ///
    /// Errors: `unsupported` if the GPUs have no link that way, or no peer slot is left.
    [[nodiscard]] static Result<PeerAccess> enable(const Context& from, const Context& to);

    /// Both ways, or on failure neither.
    [[nodiscard]] static Result<PeerAccess> enable_both(const Context& one, const Context& other);

    PeerAccess(PeerAccess&&) noexcept = default;
    PeerAccess& operator=(PeerAccess&&) noexcept = default;
    ~PeerAccess() = default;

    /// Does now what dropping does, and reports a failure. It first waits for the work in the
    /// accessing contexts. After a failure the guard keeps the rest; after a success it is empty.
    ///
    /// Errors: `capture` if a stream there is being captured.
    [[nodiscard]] Result<> disable();

private:
    PeerAccess() = default;

    /// Each gives up one direction when it is dropped.
    std::array<std::shared_ptr<void>, 2> holds_;
};

} // namespace ferrocu
} // extern "C++"
