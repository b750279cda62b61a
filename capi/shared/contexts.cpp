#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.context.detail;
import ferrocu.capi;

namespace ferrocu::capi {
namespace {

using detail::api;

using Records = std::vector<std::shared_ptr<detail::ContextRecord>>;

struct Splits {
    /// Also guards each record's `sm_groups`.
    std::mutex mutex;
    /// One for each device, since only the groups of one split are disjoint. A driver that cannot
    /// merge groups needs one for each size as well; otherwise the size is 0.
    std::map<std::pair<int, unsigned>, detail::SmSplit> by_ordinal_and_size;
};

/// The contexts that were handed over and have not been destroyed.
Records callers_contexts() {
    return detail::find_contexts(
        [](auto& each) { return each.handover_order != 0 && each.is_alive(); });
}

/// A device's groups, least used first.
std::vector<std::size_t> by_use(const Device& device, unsigned size, std::size_t group_count) {
    std::vector<std::size_t> users(group_count);
    for (const auto& record : callers_contexts()) {
        for (const std::size_t group : record->sm_groups) {
            if (record->device == device && (size == 0 || record->sm_count == size)) {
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
    static std::atomic<std::uint64_t> count = 0;
    detail::record_of(context).is_owned = false;
    detail::record_of(context).handover_order = ++count;
    return context.native();
}

Result<Context> next_partition(const Device& device, unsigned sm_count) {
    const auto supply = FERROCU_TRY(detail::SmSupply::of(device));
    const unsigned size = supply.round(sm_count);
    auto& [mutex, splits] = detail::process_wide<Splits>();
    const std::scoped_lock lock(mutex);
    const std::pair key(device.ordinal(), detail::SmSupply::can_merge() ? 0U : size);
    if (!splits.contains(key)) {
        auto split = FERROCU_TRY(key.second == 0 ? supply.split_finely() : supply.split(size));
        splits.emplace(key, std::move(split));
    }
    const auto& groups = splits[key].groups;

    std::vector<std::size_t> chosen;
    std::vector<CUdevResource> resources;
    unsigned held = 0;
    for (const std::size_t group : by_use(device, key.second, groups.size())) {
        if (held < size) {
            chosen.push_back(group);
            held += resources.emplace_back(groups[group]).sm.smCount;
        }
    }
    // The largest sizes need SMs that the small groups leave over, and so a split of their own.
    auto context = FERROCU_TRY(held >= size ? detail::make_partition(device, resources)
                                            : Context::partition(device, size));
    hand_over(context);
    detail::record_of(context).sm_groups = std::move(chosen);
    return context;
}

std::shared_ptr<detail::ContextRecord> latest_context() {
    const Records records = callers_contexts();
    const auto latest =
        std::max_element(records.begin(), records.end(), [](const auto& a, const auto& b) {
            return a->handover_order < b->handover_order;
        });
    return latest != records.end() ? *latest : nullptr;
}

Result<> leave_current(const detail::ContextRecord& context) {
    if (!context.is_primary || context.device.ordinal() != 0) {
        return {};
    }
    CUcontext current = nullptr;
    FERROCU_TRY(api().ctx_get_current(&current));
    return current != nullptr ? Result<>() : set_current_device(context.device);
}

Result<> destroy_context(CUcontext handle) {
    const auto record = FERROCU_TRY(detail::identify(handle))->shared_from_this();
    if (record->handover_order == 0) {
        return fail(ErrorKind::invalid_argument, "destroy a context", "ferrocu did not make it");
    }
    // Waiting and destroying would otherwise invalidate a capture on another thread.
    const detail::RelaxedCaptureScope relaxed;
    CUcontext current = nullptr;
    FERROCU_TRY(api().ctx_get_current(&current));
    {
        const auto scope = FERROCU_TRY(detail::ContextScope::enter(*record));
        if (auto waited = api().ctx_synchronize(); !waited && !waited.error().is_sticky()) {
            return waited;
        }
    }
    drop_kept(*record);
    detail::drain(detail::Drain::on_request);
    if (record->green == nullptr) {
        record->prepare_to_end();
        // This takes the context off the thread.
        return record->destroy();
    }
    // First, so that it does not matter whether the driver would pop it too.
    if (current == handle) {
        FERROCU_TRY(api().ctx_pop_current(nullptr));
    }
    auto destroyed = record->destroy();
    if (!destroyed && current == handle) {
        detail::call_with_retry(api().ctx_push_current, handle);
    }
    return destroyed;
}

} // namespace ferrocu::capi
