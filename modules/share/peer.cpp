#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.context.detail;
import ferrocu.memory.mapping;
import ferrocu.share;

namespace ferrocu {

using namespace detail;

namespace {

/// One direction between two root contexts.
struct Link {
    ContextRef from;
    ContextRef to;

    Link(const Context& accessor, const Context& owner)
        : from(record_of(accessor).root->ref()), to(record_of(owner).root->ref()) {}

    [[nodiscard]] bool is_within_one_context() const { return from->id == to->id; }

    /// Mapped memory belongs to a GPU, so another context of the same one has it already.
    [[nodiscard]] bool needs_grant() const { return from->device != to->device; }

    [[nodiscard]] std::pair<unsigned long long, unsigned long long> key() const {
        return {from->id, to->id};
    }

    [[nodiscard]] auto describe() const {
        return [this](const CudaError& error) {
            return error.during(concat("give GPU ", from->device.ordinal(), " access to GPU ",
                                       to->device.ordinal()));
        };
    }
};

struct Guards {
    unsigned count = 0;
    /// What the last one has to undo.
    bool enabled = false;
    bool granted = false;
};

struct Links {
    std::mutex mutex;
    std::map<std::pair<unsigned long long, unsigned long long>, Guards> guards;
};

Links& links() {
    return process_wide<Links>();
}

/// In the accessing context. False if it was on already.
Result<bool> turn_on(const Link& link) {
    // After a reset the handle would name a context that this link knows nothing of.
    const CUresult code = link.to->is_alive() ? api().ctx_enable_peer_access.raw(link.to->handle, 0)
                                              : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (code != CUDA_SUCCESS && code != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        return fail(code, "enable peer access");
    }
    return code == CUDA_SUCCESS;
}

/// Gives up one guard's share. After a failure it can be called again for the rest.
Result<> leave(const Link& link) {
    const std::scoped_lock lock(links().mutex);
    Guards& guards = links().guards[link.key()];
    if (guards.count > 1) {
        --guards.count;
        return {};
    }
    if (std::exchange(guards.granted, false)) {
        const int ordinal = link.from->device.ordinal();
        if (auto revoked = revoke_peer(*link.to, ordinal); !revoked) {
            // Some memory may still be reachable, so the grant is taken again for the next try.
            guards.granted = grant_peer(*link.to, ordinal).has_value();
            return revoked;
        }
    }
    if (guards.enabled && link.from->is_alive() && link.to->is_alive()) {
        const CUresult code = api().ctx_disable_peer_access.raw(link.to->handle);
        if (code != CUDA_SUCCESS && code != CUDA_ERROR_PEER_ACCESS_NOT_ENABLED) {
            return fail(code, "disable peer access");
        }
    }
    links().guards.erase(link.key());
    return {};
}

/// Takes one guard's share, or changes nothing.
Result<> join(const Link& link) {
    const auto scope = FERROCU_TRY(link.from->enter());
    const std::scoped_lock lock(links().mutex);
    const auto found = links().guards.find(link.key());
    const Guards guards = found != links().guards.end() ? found->second : Guards{};
    // Each time, because other code may have turned it off.
    const bool enabled = FERROCU_TRY(turn_on(link));
    if (!guards.granted && link.needs_grant()) {
        if (auto granted = grant_peer(*link.to, link.from->device.ordinal()); !granted) {
            if (enabled) {
                call_with_retry(api().ctx_disable_peer_access, link.to->handle);
            }
            return granted;
        }
    }
    links().guards[link.key()] = {guards.count + 1, guards.enabled || enabled, link.needs_grant()};
    return {};
}

/// One guard's share of a link. It is given up when this is dropped and queued kernels can no
/// longer need it.
struct LinkShare {
    Link link;
    ReleaseOnDrop leaving{{.context = link.from,
                           .stalls = Stalls::on_context,
                           .outlives_context = true,
                           .run = [held = link] { return leave(held); }}};
};

std::shared_ptr<void> hold(const Context& from, const Context& to) {
    return std::make_shared<LinkShare>(LinkShare{Link(from, to)});
}

Result<> give_up(LinkShare& share) {
    const Link& link = share.link;
    FERROCU_TRY(link.from->is_alive()
                    ? link.from->enter().and_then([&](const ContextScope&) { return leave(link); })
                    : leave(link));
    share.leaving.cancel();
    return {};
}

} // namespace

Result<bool> can_access_peer(const Device& from, const Device& to) {
    FERROCU_TRY(driver::load());
    int possible = 1;
    if (from != to) {
        FERROCU_TRY(api().device_can_access_peer(&possible, from.native(), to.native()));
    }
    return possible != 0;
}

Result<bool> is_peer_access_enabled(const Context& from, const Context& to) {
    const Link link(from, to);
    const auto scope = FERROCU_TRY(link.from->enter());
    if (link.is_within_one_context()) {
        return true;
    }
    // A dropped guard may be waiting to turn it off.
    drain(Drain::now);
    const std::scoped_lock lock(links().mutex);
    const auto was_off = turn_on(link);
    if (!was_off) {
        return was_off.error().kind() == ErrorKind::unsupported ? false : was_off;
    }
    if (*was_off) {
        call_with_retry(api().ctx_disable_peer_access, link.to->handle);
    }
    return !*was_off;
}

Result<PeerAccess> PeerAccess::enable(const Context& from, const Context& to) {
    PeerAccess access;
    if (const Link link(from, to); !link.is_within_one_context()) {
        FERROCU_TRY(join(link).map_error(link.describe()));
        access.holds_ = {hold(from, to)};
    }
    return access;
}

Result<PeerAccess> PeerAccess::enable_both(const Context& one, const Context& other) {
    PeerAccess access;
    if (const Link out(one, other), back(other, one); !out.is_within_one_context()) {
        FERROCU_TRY(join(out).map_error(out.describe()));
        if (auto joined = join(back).map_error(back.describe()); !joined) {
            // At once, since nothing can have come to rely on it.
            release({.context = out.from, .run = [out] { return leave(out); }});
            return fail(std::move(joined.error()));
        }
        access.holds_ = {hold(one, other), hold(other, one)};
    }
    return access;
}

Result<> PeerAccess::disable() {
    // Both waits come first, so that neither direction is lost if one of them fails.
    for (const auto& held : holds_) {
        if (const auto* share = static_cast<LinkShare*>(held.get())) {
            FERROCU_TRY(check_thread());
            if (share->link.from->is_alive()) {
                FERROCU_TRY(Timeline::synchronize_all(*share->link.from));
            }
        }
    }
    // Guards that were dropped earlier may still have their shares.
    drain(Drain::now);
    for (auto& held : holds_) {
        if (held) {
            FERROCU_TRY(give_up(*static_cast<LinkShare*>(held.get())));
            held = nullptr;
        }
    }
    return {};
}

} // namespace ferrocu
