/// Code and graphs, which like memory must outlast the queued work that uses them.
export module ferrocu.kernel:tracked;

import ferrocu.std;
import ferrocu.context;
import ferrocu.memory;

export extern "C++" namespace ferrocu::detail {

/// A driver object that passes for a buffer, so that streams and captures note their uses of it.
class Tracked {
public:
    /// `job` runs once this is dropped, no graph holds it, and its last use has finished.
    explicit Tracked(Release job);
    Tracked(const Tracked&) = delete;
    Tracked& operator=(const Tracked&) = delete;
    ~Tracked();

    /// What to give to `in_stream_order`.
    [[nodiscard]] const Region& region() const noexcept { return region_; }

private:
    Region region_;
};

} // namespace ferrocu::detail
