/// The library's hold on a driver context.
export module ferrocu.context:core;

import ferrocu.std;
import ferrocu.error;
import :identity;

export extern "C++" namespace ferrocu::detail {

/// Keeps a driver context open. Whatever lives in the context holds this, and not the `Context`,
/// so that a `Context` can own pools and streams without a cycle.
class Core {
public:
    enum class Hold { borrowed, retained, created };

    /// The one hold on this context. A primary context is always retained; `created` takes over
    /// the duty to destroy any other.
    [[nodiscard]] static Result<std::shared_ptr<Core>> open(Identity& identity, Hold hold);

    Core(Identity& identity, Hold hold, std::shared_ptr<Core> parent) noexcept;
    Core(const Core&) = delete;
    Core& operator=(const Core&) = delete;
    ~Core();

    [[nodiscard]] inline Identity& identity() const noexcept { return identity_; }

    /// The primary context's hold, if this context is green.
    [[nodiscard]] const std::shared_ptr<Core>& parent() const noexcept { return parent_; }

    /// Leaves a created context for the caller to destroy.
    void disown() noexcept { hold_ = hold_ == Hold::created ? Hold::borrowed : hold_; }

    /// Says that the user opened this primary context, which is then likely to end with this hold.
    inline void claim() noexcept { is_claimed_ = true; }

    /// Enters the context that owns this one's memory and events.
    [[nodiscard]] inline Result<Entered> enter() const { return Entered::enter(*identity_.root); }

private:
    Identity& identity_;
    Hold hold_;
    std::atomic<bool> is_claimed_ = false;
    std::shared_ptr<Core> parent_;
};

} // namespace ferrocu::detail
