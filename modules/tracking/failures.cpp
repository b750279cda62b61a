import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Past this many origins that nobody has waited for, a failure is only counted.
constexpr std::size_t most_failures = 1024;

} // namespace

void FailureList::add(const CudaError& error, const FailureOrigin& origin) noexcept {
    const std::scoped_lock lock(mutex_);
    is_used_ = true;
    const auto known = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
        return entry.origin.serial == origin.serial &&
               entry.origin.output.value_or(Region()).address ==
                   origin.output.value_or(Region()).address;
    });
    if (known != entries_.end()) {
        ++known->others;
    } else if (entries_.size() == most_failures) {
        ++entries_.back().others;
    } else {
        unless_heap_is_full([&] {
            entries_.push_back({error, origin});
            return true;
        });
    }
}

void FailureList::add_source(std::weak_ptr<FailureSource> source) {
    const std::scoped_lock lock(mutex_);
    is_used_ = true;
    std::erase_if(sources_, [](const auto& known) { return known.expired(); });
    sources_.push_back(std::move(source));
}

void FailureList::remove_source(FailureSource& source) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(sources_, [&](const auto& known) {
        const bool is_same = known.lock().get() == &source;
        if (is_same) {
            source.move_to(*this);
        }
        return is_same;
    });
}

Result<> FailureList::take(FunctionRef<bool(const FailureOrigin&)> is_wanted) {
    if (!is_used_.load(std::memory_order_acquire)) [[likely]] {
        return {};
    }
    const std::scoped_lock lock(mutex_);
    for (const auto& known : sources_) {
        if (const auto source = known.lock()) {
            source->move_to(*this);
        }
    }
    const auto found = std::find_if(entries_.begin(), entries_.end(),
                                    [&](const Entry& entry) { return is_wanted(entry.origin); });
    if (found == entries_.end()) {
        return {};
    }
    Entry taken = std::move(*found);
    entries_.erase(found);
    std::erase_if(entries_, [&](const Entry& entry) {
        const bool is_alike = entry.origin.serial == taken.origin.serial && entry.origin.output &&
                              taken.origin.output && is_wanted(entry.origin);
        taken.others += is_alike ? entry.others + 1 : 0;
        return is_alike;
    });
    if (taken.others == 0) {
        return fail(taken.error);
    }
    return fail(taken.error.kind(), taken.error.operation(),
                concat(taken.error.cause(), " (the first of ", taken.others + 1, " failures)"),
                taken.error.code());
}

} // namespace ferrocu::detail
