// The host's side of queued copies, which makes no driver call.
#include <cuda.h>

import ferrocu.transfer.copy_queue;

namespace ferrocu::detail {

void CopyQueue::append(QueuedCopies& one) noexcept {
    const std::scoped_lock lock(host_lock_);
    const auto added = one.begin();
    copies_.splice(copies_.end(), one);
    if (copies_.size() == 1) {
        oldest_copy_wait_ = is_wait | count_of((*added)->end);
    }
    if (current_ == copies_.end()) {
        current_ = added;
        move_to_next_chunk();
        counters().by_host.store(count_of(host_position()), std::memory_order_release);
    }
}

std::size_t CopyQueue::gpu_position() noexcept {
    const auto ahead = static_cast<std::int32_t>(counters().by_gpu.load(std::memory_order_acquire) -
                                                 count_of(gpu_position_));
    return gpu_position_ += static_cast<std::size_t>(std::max(ahead, 0)) * least_chunk;
}

std::size_t CopyQueue::host_position() const noexcept {
    return std::min(next_, *std::min_element(claims_.begin(), claims_.end()));
}

std::size_t CopyQueue::next_length() const noexcept {
    const QueuedCopy& copy = **current_;
    return std::min({copy.start + round_up(next_ - copy.start + 1, copy.chunk),
                     round_up(next_ + 1, ring_->lap()), copy.end}) -
           next_;
}

void CopyQueue::move_to_next_chunk() noexcept {
    for (; current_ != copies_.end(); ++current_) {
        const QueuedCopy& copy = **current_;
        next_ = std::max(next_, copy.start);
        if (next_ == copy.end) {
            continue;
        }
        std::size_t needed = next_ + least_chunk;
        if (copy.is_upload()) {
            const std::size_t lap = ring_->lap();
            needed = std::max(std::max(next_ + next_length(), lap) - lap,
                              copy.options.is_exclusive ? 0 : copy.start);
        }
        // A store takes the line from every thread that looks for work, so a wait that has ended is
        // left, but not until the count can wrap.
        if (const std::uint64_t before = next_chunk_wait_.load(std::memory_order_relaxed);
            needed > gpu_position_ || before == 0 ||
            count_of(gpu_position_) - static_cast<std::uint32_t>(before) > count_of(gib)) {
            next_chunk_wait_.store(is_wait | count_of(needed), std::memory_order_relaxed);
        }
        if (next_ == copy.start) {
            demand_.store({static_cast<std::uint8_t>(copy.threads), copy.is_upload(),
                           copy.to.bytes >= least_adapted,
                           static_cast<std::uint8_t>(copy.root->device.ordinal())},
                          std::memory_order_relaxed);
        }
        return;
    }
    next_chunk_wait_.store(0, std::memory_order_relaxed);
    demand_.store({}, std::memory_order_relaxed);
}

bool CopyQueue::is_ready() const noexcept {
    const std::uint64_t wait = next_chunk_wait_.load(std::memory_order_relaxed);
    return wait != 0 && has_reached(counters().by_gpu, wait);
}

bool CopyQueue::step() noexcept {
    if (!is_ready()) {
        return false;
    }
    std::unique_lock lock(host_lock_);
    const auto claim = std::find(claims_.begin(), claims_.end(), no_claim);
    if (current_ == copies_.end() || claim == claims_.end()) {
        return false;
    }
    const QueuedCopy& copy = **current_;
    const std::size_t reached = gpu_position();
    std::size_t length = next_length();
    if (copy.is_upload()) {
        if (next_ + length > reached + ring_->lap() ||
            (!copy.options.is_exclusive && reached < copy.start)) {
            return false;
        }
    } else if (reached > next_) {
        length = std::min(length, reached - next_);
    } else {
        return false;
    }
    const std::size_t offset = next_ - copy.start;
    const Window window = ring_->window(next_, std::min(length, copy.to.bytes - offset));
    *claim = std::exchange(next_, next_ + length);
    move_to_next_chunk();
    lock.unlock();

    auto* user = reinterpret_cast<std::byte*>(copy.host().address + offset);
    // With copies both ways it is the cores that are short, and they stream twice as fast.
    const Stores stores = has_long_downloads() ? Stores::streaming : copy.stores;
    copy_host(copy.is_upload() ? user : window.host, copy.is_upload() ? window.host : user,
              window.bytes, stores);

    lock.lock();
    const std::size_t finished = std::exchange(*claim, no_claim);
    if (const std::size_t position = host_position(); position > finished) {
        counters().by_host.store(count_of(position), std::memory_order_release);
    }
    return true;
}

void CopyQueue::collect() noexcept {
    const std::uint64_t wait = oldest_copy_wait_.load(std::memory_order_relaxed);
    if (wait == 0 || !has_reached(counters().by_gpu, wait) ||
        !has_reached(counters().by_host, wait)) {
        return;
    }
    std::unique_lock lock(host_lock_);
    const std::size_t reached = std::min(gpu_position(), host_position());
    QueuedCopies over;
    while (!copies_.empty() && copies_.front()->end <= reached) {
        over.splice(over.end(), copies_, copies_.begin());
    }
    oldest_copy_wait_ = copies_.empty() ? 0 : is_wait | count_of(copies_.front()->end);
    complete(over, copies_.empty(), lock);
}

std::uint32_t CopyQueue::progress() const noexcept {
    return counters().by_gpu.load(std::memory_order_relaxed) +
           counters().by_host.load(std::memory_order_relaxed);
}

std::shared_ptr<QueuedCopy> CopyQueue::find(FunctionRef<bool(const QueuedCopy&)> matches) {
    const std::scoped_lock lock(host_lock_);
    const auto found = std::find_if(copies_.begin(), copies_.end(), [&](const auto& copy) {
        return copy->start != copy->end && matches(*copy);
    });
    return found != copies_.end() ? *found : nullptr;
}

void CopyQueue::finish_host_work() noexcept {
    const auto is_copying = [&] {
        const std::scoped_lock lock(host_lock_);
        return host_position() != next_;
    };
    for (Backoff backoff; is_ready() || is_copying();) {
        step() ? backoff.reset() : backoff.pause();
    }
    collect();
}

void CopyQueue::abort(CUresult code) noexcept {
    finish_host_work();
    std::unique_lock lock(host_lock_);
    current_ = copies_.end();
    move_to_next_chunk();
    lock.unlock();
    finish_host_work();

    lock.lock();
    for (const auto& copy : copies_) {
        copy->failure = code;
        next_ = copy->end;
    }
    // If the stream is alive after all, it must not wait for ever.
    counters().by_host.store(count_of(next_), std::memory_order_release);
    oldest_copy_wait_ = 0;
    complete(copies_, true, lock);
    close();
}

} // namespace ferrocu::detail
