module;

#include <ferrocu/try.hpp>

module ferrocu.workspace;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;

namespace ferrocu {
namespace {

constexpr const char* making = "make a workspace";

Result<Allocator> choose_allocator(const Context& context, const std::optional<Allocator>& given) {
    if (!given) {
        return Allocator::standard(context);
    }
    const detail::Source* source = FERROCU_TRY(detail::source_of(*given, MemoryKind::device));
    if (source->core->identity().root != detail::core_of(context)->identity().root) {
        return fail(ErrorKind::invalid_argument, making, "the allocator is another context's");
    }
    return *given;
}

std::mutex standard_mutex;

/// Emptied at exit but never destroyed, so that a later destructor can still ask for one.
std::map<int, Workspace>& standard_ones() {
    static auto& all = *new std::map<int, Workspace>;
    return all;
}

void drop_standard_ones() {
    if (!detail::is_forked_child()) {
        const std::scoped_lock lock(standard_mutex);
        standard_ones().clear();
    }
}

} // namespace

Result<Workspace> Workspace::attach(const Stream& stream,
                                    const std::optional<Allocator>& allocator) {
    if (FERROCU_TRY(stream.is_capturing())) {
        return fail(ErrorKind::capture, making, "the stream is being captured");
    }
    const Context& context = stream.context();
    const auto chosen = FERROCU_TRY(choose_allocator(context, allocator));
    const auto auxiliary = FERROCU_TRY(Stream::create(context));
    auto scratch = FERROCU_TRY(PinnedBuffer<std::byte>::allocate(context, scratch_size));
    const auto event = FERROCU_TRY(Event::create(context));
    auto timer = FERROCU_TRY(Timer::start(stream));
    return Workspace(std::make_shared<Parts>(
        Parts{stream, auxiliary, std::move(scratch), event, std::move(timer), chosen}));
}

Result<Workspace> Workspace::create(const Context& context, const WorkspaceOptions& options) {
    return attach(FERROCU_TRY(options.on_default_stream ? Stream::default_of(context)
                                                        : Stream::create(context)),
                  options.allocator);
}

Result<Workspace> Workspace::create(const Device& device, const WorkspaceOptions& options) {
    return create(FERROCU_TRY(Context::primary(device)), options);
}

Result<Workspace> Workspace::create(std::string_view device, const WorkspaceOptions& options) {
    return create(FERROCU_TRY(Device::find(device)), options);
}

Result<Workspace> Workspace::standard(const Device& device) {
    // First, because it refuses a forked child, where the lock may be held for ever.
    const auto context = FERROCU_TRY(Context::primary(device));
    const std::scoped_lock lock(standard_mutex);
    const auto known = standard_ones().find(device.ordinal());
    if (known != standard_ones().end() && known->second.context() == context) {
        return known->second;
    }
    auto made = FERROCU_TRY(create(context, {.on_default_stream = true}));
    standard_ones().insert_or_assign(device.ordinal(), made);
    [[maybe_unused]] static const int registered = std::atexit(drop_standard_ones);
    return made;
}

Result<> Workspace::synchronize() const {
    // Both, even if the first fails: the caller may be about to free what they use.
    Result<> first = stream().synchronize();
    Result<> second = auxiliary_stream().synchronize();
    return first ? std::move(second) : std::move(first);
}

} // namespace ferrocu
