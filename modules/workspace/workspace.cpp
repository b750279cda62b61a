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

extern "C++" namespace ferrocu {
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

struct Standards {
    std::mutex mutex;
    std::map<int, Workspace> by_ordinal;

    void clear() { by_ordinal.clear(); }
};

} // namespace

Result<Workspace> Workspace::create(const Stream& stream, const WorkspaceOptions& options) {
    if (FERROCU_TRY(stream.is_capturing())) {
        return fail(ErrorKind::capture, making, "the stream is being captured");
    }
    const Context& context = stream.context();
    const auto chosen = FERROCU_TRY(choose_allocator(context, options.allocator));
    const auto auxiliary = FERROCU_TRY(Stream::create(context));
    auto scratch = FERROCU_TRY(PinnedBuffer<std::byte>::allocate(context, scratch_size));
    const auto event = FERROCU_TRY(Event::create(context));
    auto timer = FERROCU_TRY(Timer::start(stream));
    return Workspace(std::make_shared<Parts>(
        Parts{stream, auxiliary, std::move(scratch), event, std::move(timer), chosen}));
}

Result<Workspace> Workspace::create(const Context& context, const WorkspaceOptions& options) {
    return create(FERROCU_TRY(Stream::create(context)), options);
}

Result<Workspace> Workspace::create(const Device& device, const WorkspaceOptions& options) {
    return create(FERROCU_TRY(Context::primary(device)), options);
}

Result<Workspace> Workspace::create(std::string_view device, const WorkspaceOptions& options) {
    return create(FERROCU_TRY(Device::find(device)), options);
}

Result<Workspace> Workspace::create(int ordinal, const WorkspaceOptions& options) {
    return create(FERROCU_TRY(Device::at(ordinal)), options);
}

Result<Workspace> Workspace::standard(const Device& device) {
    // First, because it refuses a forked child, where the lock may be held for ever.
    const auto context = FERROCU_TRY(Context::primary(device));
    auto& [mutex, standards] = detail::cleared_at_exit<Standards>();
    const std::scoped_lock lock(mutex);
    const auto known = standards.find(device.ordinal());
    if (known != standards.end() && known->second.context() == context) {
        return known->second;
    }
    auto made = FERROCU_TRY(create(FERROCU_TRY(Stream::default_of(context))));
    standards.insert_or_assign(device.ordinal(), made);
    return made;
}

Result<> Workspace::synchronize() const {
    // Both, even if the first fails: the caller may be about to free what they use.
    Result<> first = stream().synchronize();
    Result<> second = auxiliary_stream().synchronize();
    return first ? std::move(second) : std::move(first);
}

} // namespace ferrocu
