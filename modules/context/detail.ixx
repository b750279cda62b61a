module;

#include <cuda.h>

/// A context's record, and dividing a GPU's SMs.
export module ferrocu.context.detail;

export import ferrocu.tracking;
export import ferrocu.context;

extern "C++" {
export namespace ferrocu::detail {

struct ContextAccess {
    [[nodiscard]] static ContextRecord& record(const Context& context) noexcept {
        return *context.record_;
    }

    /// The context, which stays open with its pools until it is destroyed or the process exits.
    [[nodiscard]] static Result<Context> keep_open(ContextRecord& record);
};

[[nodiscard]] inline ContextRecord& record_of(const Context& context) noexcept {
    return ContextAccess::record(context);
}

/// One division of a GPU's SMs into equal groups. Only groups of one division are disjoint.
struct SmSplit {
    std::vector<CUdevResource> groups;
    /// The SMs that no group took; there may be none.
    CUdevResource rest{};
};

/// A GPU's SMs, and the sizes in which they can be handed out.
class SmSupply {
public:
    /// Errors: `unsupported` on a driver older than CUDA 12.4.
    [[nodiscard]] static Result<SmSupply> of(const Device& device);

    /// Whether the driver makes one part of several groups, which 12.4 does not.
    [[nodiscard]] static bool can_merge();

    /// The SMs of a partition of the same GPU.
    [[nodiscard]] Result<SmSupply> within(const Context& partition) const;

    /// `wanted`, rounded down to the architecture's step and up to its minimum.
    [[nodiscard]] unsigned round(unsigned wanted) const noexcept;

    /// As many groups of `size` SMs as the GPU has.
    [[nodiscard]] Result<SmSplit> split(unsigned size, unsigned flags = 0) const;

    /// One group of `size` SMs, or none if there are too few.
    [[nodiscard]] Result<SmSplit> split_off(unsigned size) const;

    /// The smallest groups there are, to be merged into parts of any size.
    [[nodiscard]] Result<SmSplit> split_finely() const;

private:
    [[nodiscard]] Result<SmSplit> split_into(unsigned count, unsigned size, unsigned flags) const;

    CUdevResource all_{};
    unsigned minimum_ = 0;
    unsigned step_ = 0;
};

/// A green context on groups that come from one split.
[[nodiscard]] Result<Context> make_partition(const Device& device, std::span<CUdevResource> groups);

} // namespace ferrocu::detail
} // extern "C++"
