module;

#include <cuda.h>

/// GPUs: finding one, and asking what it is.
export module ferrocu.device;

export import :pci;

extern "C++" {
export namespace ferrocu {

/// A GPU's architecture: {9, 0} for an H100.
struct ComputeCapability {
    int major = 0;
    int minor = 0;

    auto operator<=>(const ComputeCapability&) const = default;
};

/// A GPU's permanent name.
struct Uuid {
    std::array<std::uint8_t, 16> bytes{};

    /// As nvidia-smi spells it: "GPU-8f6c1d2e-...".
    [[nodiscard]] std::string to_string() const;

    bool operator==(const Uuid& other) const noexcept { return bytes == other.bytes; }
};

/// What does not change about a GPU. `Device::attribute` has the rest.
struct DeviceProperties {
    std::string name;
    Uuid uuid;
    PciAddress pci_address;
    ComputeCapability compute_capability;
    unsigned sm_count = 0;
    std::size_t total_memory = 0;
    /// The memory's peak rate in bytes a second, from its clock and bus width.
    double peak_bandwidth = 0;
    /// The host NUMA node that is nearest, on a machine that says.
    std::optional<int> numa_node;
};

/// One GPU that this process can see. It is a cheap value, and holds nothing in the driver.
class Device {
public:
    /// How many ordinals there are. A driver with no GPU gives 0; no driver is an error.
    [[nodiscard]] static Result<int> count();

    /// Every GPU that answers the driver's queries, in the order of their ordinals. It is an error
    /// if none does.
    [[nodiscard]] static Result<std::vector<Device>> all();

    /// Every GPU, strongest first: by compute capability, then SMs, then ordinal.
    [[nodiscard]] static Result<std::vector<Device>> best_first();

    /// The strongest GPU.
    [[nodiscard]] static Result<Device> best();

    /// The GPU with this ordinal, counted among those that CUDA_VISIBLE_DEVICES leaves.
    /// Errors: `no_device` if there is none; the driver's own if the GPU does not answer.
    [[nodiscard]] static Result<Device> at(int ordinal);

    /// The GPU at this address. Errors: `no_device` if none fits, or if several do.
    [[nodiscard]] static Result<Device> at(const PciAddress& address);

    /// The GPU that a person named: "1", "cuda:1", "best", a PCI address, a UUID or its start, or
    /// "rank" for that of this process's `local_rank`.
    ///
    /// Errors: `no_device` for an unknown or ambiguous name, listing the GPUs.
    [[nodiscard]] static Result<Device> find(std::string_view name);

    /// A literal 0 would be taken for a null name. For an ordinal, use `at`.
    static Result<Device> find(int) = delete;

    /// The GPUs in a list of such names, with commas or line ends between them. As in
    /// CUDA_VISIBLE_DEVICES, a negative number ends the list.
    [[nodiscard]] static Result<std::vector<Device>> find_all(std::string_view names);

    /// Deals the ranks of one node over the GPUs in turn, strongest first.
    ///
    ///     auto device = FERROCU_TRY(Device::for_rank(FERROCU_TRY(local_rank()).value_or(0)));
    [[nodiscard]] static Result<Device> for_rank(int rank);

    /// Deals them over these GPUs. Errors: `invalid_argument` for none, or a negative rank.
    [[nodiscard]] static Result<Device> for_rank(int rank, std::span<const Device> devices);

    /// The GPU behind a driver handle.
    [[nodiscard]] static Result<Device> borrow(CUdevice handle);

    [[nodiscard]] int ordinal() const noexcept;
    [[nodiscard]] CUdevice native() const noexcept;
    [[nodiscard]] const DeviceProperties& properties() const noexcept;
    [[nodiscard]] Result<int> attribute(CUdevice_attribute which) const;

    /// The bytes that are free now.
    ///
    /// The driver answers only inside a context, so this is slow unless one of this GPU is current
    /// or its primary context is open.
    [[nodiscard]] Result<std::size_t> free_memory() const;

    /// "GPU 0: NVIDIA H100 80GB HBM3, compute 9.0, 132 SMs, 79.2 GiB at 3352 GB/s, 0000:3e:00.0".
    [[nodiscard]] std::string description() const;

    bool operator==(const Device&) const = default;

private:
    struct Record;

    explicit Device(const Record& record) noexcept : record_(&record) {}
    /// The ordinal is below `count`.
    [[nodiscard]] static Result<Device> open(int ordinal);

    const Record* record_;
};

/// This process's rank on its node, as torchrun, Open MPI, MPICH, MVAPICH or Slurm gives it; no
/// value if none of them started it. Errors: `invalid_setting`.
[[nodiscard]] Result<std::optional<int>> local_rank();

} // namespace ferrocu
} // extern "C++"
