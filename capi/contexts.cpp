module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.capi;

import ferrocu.std;
import ferrocu;
import ferrocu.driver;

extern "C++" namespace ferrocu::capi {
namespace {

using detail::api;

struct Given {
    detail::Identity* identity;
    /// Indices into its device's split.
    std::vector<std::size_t> groups;
};

struct Records {
    std::recursive_mutex mutex;
    std::vector<Given> given;
    /// One split for each device, since only the groups of one split are disjoint.
    std::map<int, detail::SmSplit> splits;

    void forget_destroyed() {
        std::erase_if(given, [](const Given& each) { return !each.identity->is_alive(); });
    }
};

Records& records() {
    static auto& all = *new Records;
    return all;
}

/// A device's groups, least used first.
std::vector<std::size_t> by_use(const Device& device, std::size_t group_count) {
    std::vector<std::size_t> users(group_count);
    for (const Given& given : records().given) {
        for (const std::size_t group : given.groups) {
            if (given.identity->device == device) {
                ++users[group];
            }
        }
    }
    std::vector<std::size_t> order(group_count);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
        return std::pair(users[a], a) < std::pair(users[b], b);
    });
    return order;
}

} // namespace

CUcontext hand_over(const Context& context) {
    const std::scoped_lock lock(records().mutex);
    records().forget_destroyed();
    records().given.push_back({&detail::core_of(context)->identity(), {}});
    detail::core_of(context)->disown();
    return context.native();
}

Result<Context> next_partition(const Device& device, unsigned sm_count) {
    const auto supply = FERROCU_TRY(detail::SmSupply::of(device));
    const unsigned size = supply.round(sm_count);
    const std::scoped_lock lock(records().mutex);
    records().forget_destroyed();
    if (!records().splits.contains(device.ordinal())) {
        records().splits.emplace(device.ordinal(), FERROCU_TRY(supply.split_finely()));
    }
    const auto& groups = records().splits[device.ordinal()].groups;

    std::vector<std::size_t> chosen;
    std::vector<CUdevResource> resources;
    unsigned held = 0;
    for (const std::size_t group : by_use(device, groups.size())) {
        if (held < size) {
            chosen.push_back(group);
            held += resources.emplace_back(groups[group]).sm.smCount;
        }
    }
    // The largest sizes need SMs that the small groups leave over, and so a split of their own.
    auto context = FERROCU_TRY(held >= size ? detail::make_partition(device, resources)
                                            : Context::partition(device, size));
    hand_over(context);
    records().given.back().groups = std::move(chosen);
    return context;
}

detail::Identity* latest_context() {
    const std::scoped_lock lock(records().mutex);
    records().forget_destroyed();
    return records().given.empty() ? nullptr : records().given.back().identity;
}

Result<> destroy_context(CUcontext handle) {
    detail::Identity* identity = FERROCU_TRY(detail::identify(handle));
    {
        const std::scoped_lock lock(records().mutex);
        if (std::none_of(records().given.begin(), records().given.end(),
                         [&](const Given& given) { return given.identity == identity; })) {
            return fail(ErrorKind::invalid_argument, "destroy a context",
                        "ferrocu did not make it");
        }
    }
    // Waiting and destroying would otherwise ruin a capture on another thread.
    const detail::Relaxed relaxed;
    CUcontext current = nullptr;
    FERROCU_TRY(api().ctx_get_current(&current));
    {
        const auto entered = FERROCU_TRY(detail::Entered::enter(*identity));
        if (auto waited = api().ctx_synchronize(); !waited && !waited.error().is_sticky()) {
            return waited;
        }
    }
    drop_kept(*identity);
    detail::drain(detail::Drain::now);
    if (identity->green == nullptr) {
        identity->prepare_to_end();
        // This takes the context off the thread.
        return identity->destroy();
    }
    // First, so that it does not matter whether the driver would pop it too.
    if (current == handle) {
        FERROCU_TRY(api().ctx_pop_current(nullptr));
    }
    auto destroyed = identity->destroy();
    if (!destroyed && current == handle) {
        detail::insist(api().ctx_push_current, handle);
    }
    return destroyed;
}

} // namespace ferrocu::capi
