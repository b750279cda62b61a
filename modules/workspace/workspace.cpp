#include <ferrocu/try.hpp>

import ferrocu.stream.detail;
import ferrocu.memory.impl;
import ferrocu.workspace;

namespace ferrocu {

using namespace detail;

namespace {

constexpr const char* making = "make a workspace";

Result<Allocator> choose_allocator(const Context& context, const std::optional<Allocator>& given) {
    if (!given) {
        return Allocator::standard(context);
    }
    const AllocatorImpl* impl = FERROCU_TRY(impl_of(*given, MemoryKind::device));
    if (impl->context->root != record_of(context).root) {
        return fail(ErrorKind::invalid_argument, making, "the allocator is another context's");
    }
    return *given;
}

} // namespace

Result<Workspace> Workspace::create(const Stream& stream, const WorkspaceOptions& options) {
    FERROCU_TRY(refuse_capture(stream, making));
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
    const auto context = FERROCU_TRY(Context::primary(device));
    ContextRecord& record = record_of(context);
    auto parts = record.kept(Kept::workspace);
    if (!parts) {
        const auto made = FERROCU_TRY(create(FERROCU_TRY(Stream::default_of(context))));
        parts = record.keep(Kept::workspace, made.parts_);
    }
    return Workspace(std::static_pointer_cast<Parts>(parts));
}

Result<> Workspace::synchronize() const {
    // Both, even if the first fails: the caller may be about to free what they use.
    Result<> first = stream().synchronize();
    Result<> second = auxiliary_stream().synchronize();
    return first ? std::move(second) : std::move(first);
}

} // namespace ferrocu
