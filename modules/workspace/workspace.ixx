/// The ready-made bundle of a device, streams, a timer and an allocator.
export module ferrocu.workspace;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" {
export namespace ferrocu {

struct WorkspaceOptions {
    /// Where `allocate` gets device memory, if not from the context's pool.
    std::optional<Allocator> allocator{};
};

/// All that an algorithm needs of a GPU, in one argument. Copies share it. Any thread may use it,
/// but the scratch, the event and the timer serve one at a time.
///
///     auto gpu = FERROCU_TRY(ferrocu::Workspace::create(argc > 1 ? argv[1] : "best"));
///     auto keys = FERROCU_TRY(gpu.allocate<int>(count));
class Workspace {
public:
    static constexpr std::size_t scratch_size = 4096;

    /// Around a stream: one of your own, a borrowed one or `Stream::default_of`.
    ///
    /// Errors: `invalid_argument` if the allocator gives anything but its context's device memory;
    /// `capture`, which leaves the capture intact.
    [[nodiscard]] static Result<Workspace> create(const Stream& stream,
                                                  const WorkspaceOptions& options = {});

    /// Around a new stream.
    [[nodiscard]] static Result<Workspace> create(const Context& context,
                                                  const WorkspaceOptions& options = {});

    /// In the device's primary context.
    [[nodiscard]] static Result<Workspace> create(const Device& device,
                                                  const WorkspaceOptions& options = {});

    /// On the GPU that a person named, as for `Device::find`.
    [[nodiscard]] static Result<Workspace> create(std::string_view device,
                                                  const WorkspaceOptions& options = {});

    /// The same for a C string. Null, which `argv[1]` is when there is no argument, means GPU 0.
    template <std::convertible_to<const char*> Name>
    [[nodiscard]] static Result<Workspace> create(Name device,
                                                  const WorkspaceOptions& options = {}) {
        const char* name = device;
        return name != nullptr ? create(std::string_view(name), options) : create(0, options);
    }

    /// On the GPU with this ordinal.
    [[nodiscard]] static Result<Workspace> create(int ordinal,
                                                  const WorkspaceOptions& options = {});

    /// The one that the whole process shares for this device, on its default stream. It stays until
    /// the program exits, and is made again if other code resets the device.
    [[nodiscard]] static Result<Workspace> standard(const Device& device);

    Workspace(const Workspace&) = default;
    Workspace& operator=(const Workspace&) = default;
    ~Workspace() = default;

    [[nodiscard]] Device device() const noexcept { return context().device(); }
    [[nodiscard]] const Context& context() const noexcept { return stream().context(); }
    [[nodiscard]] const Stream& stream() const noexcept { return parts_->stream; }

    /// A second stream, for work that overlaps the first's.
    [[nodiscard]] const Stream& auxiliary_stream() const noexcept { return parts_->auxiliary; }

    /// Pinned memory for small results, such as a count that a kernel leaves.
    [[nodiscard]] PinnedSpan<std::byte> scratch() const noexcept { return parts_->scratch.span(); }

    /// An untimed event, for ordering.
    [[nodiscard]] const Event& event() const noexcept { return parts_->event; }

    /// Times `stream()`. It was started when the workspace was made.
    [[nodiscard]] Timer& timer() const noexcept { return parts_->timer; }

    [[nodiscard]] const Allocator& allocator() const noexcept { return parts_->allocator; }

    /// An uninitialised buffer from `allocator()`, for use on `stream()`.
    template <Element T>
    [[nodiscard]] Result<DeviceBuffer<T>>
    allocate(std::size_t count, std::source_location site = std::source_location::current()) const {
        return DeviceBuffer<T>::allocate(stream(), allocator(), count, site);
    }

    /// Waits for both streams.
    [[nodiscard]] Result<> synchronize() const;

    bool operator==(const Workspace& other) const noexcept { return parts_ == other.parts_; }

private:
    struct Parts {
        Stream stream;
        Stream auxiliary;
        PinnedBuffer<std::byte> scratch;
        Event event;
        Timer timer;
        Allocator allocator;
    };

    explicit Workspace(std::shared_ptr<Parts> parts) noexcept : parts_(std::move(parts)) {}

    std::shared_ptr<Parts> parts_;
};

} // namespace ferrocu
} // extern "C++"
