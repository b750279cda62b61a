#include "commands.hpp"
#include "output.hpp"

#include <ferrocu_sim.h>

#include <cstdio>

#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>
#include <ferrocu/support.hpp>

namespace cli {
namespace {

namespace cu = ferrocu;
using cu::detail::concat;
using cu::detail::format_size;

/// The other GPUs whose memory this one can reach.
cu::Result<std::vector<int>> peers_of(const cu::Device& device) {
    std::vector<int> peers;
    for (const cu::Device& other : FERROCU_TRY(cu::Device::all())) {
        if (other != device && FERROCU_TRY(cu::can_access_peer(device, other))) {
            peers.push_back(other.ordinal());
        }
    }
    return peers;
}

std::string describe(const std::vector<int>& peers) {
    std::string text;
    for (const int peer : peers) {
        text += concat(text.empty() ? "" : ",", peer);
    }
    return text.empty() ? "-" : text;
}

std::string describe(const cu::RdmaCapabilities& rdma) {
    const std::string text = concat(rdma.gpu_direct ? ",direct" : "",
                                    rdma.dma_buf ? ",dma-buf" : "", rdma.flush ? ",flush" : "");
    return text.empty() ? "-" : text.substr(1);
}

struct Listing {
    std::vector<Line> lines{{"GPU", "Name", "Compute", "SMs", "Memory", "Free", "PCI address",
                             "NUMA", "Peers", "RDMA", "UUID"}};
    std::vector<Record> records;

    cu::Result<> add(const cu::Device& device) {
        const cu::DeviceProperties& is = device.properties();
        const auto compute = concat(is.compute_capability.major, ".", is.compute_capability.minor);
        // A GPU that another process holds exclusively is still worth listing.
        const auto free = device.free_memory();
        const auto rdma = FERROCU_TRY(cu::rdma_capabilities(device));
        const auto peers = FERROCU_TRY(peers_of(device));
        lines.push_back({concat(device.ordinal()), is.name, compute, concat(is.sm_count),
                         format_size(is.total_memory), free ? format_size(*free) : "?",
                         is.pci_address.to_string(), is.numa_node ? concat(*is.numa_node) : "-",
                         describe(peers), describe(rdma), is.uuid.to_string()});
        records.push_back({
            {"ordinal", static_cast<long long>(device.ordinal())},
            {"name", is.name},
            {"compute_capability", compute},
            {"sms", static_cast<long long>(is.sm_count)},
            {"total_bytes", static_cast<long long>(is.total_memory)},
            {"free_bytes", free ? Value(static_cast<long long>(*free)) : Value()},
            {"pci_address", is.pci_address.to_string()},
            {"uuid", is.uuid.to_string()},
            {"numa_node", is.numa_node ? Value(static_cast<long long>(*is.numa_node)) : Value()},
            {"peers", peers},
            {"rdma", rdma.gpu_direct},
            {"rdma_on_mapped_memory", rdma.mapped_memory},
            {"dma_buf", rdma.dma_buf},
            {"pinned_dma_buf", rdma.pinned_dma_buf},
            {"rdma_flush", rdma.flush},
        });
        return {};
    }
};

/// A GPU that does not answer hides no other. The error then comes after the list.
cu::Result<> list(const InfoOptions& options, Listing& listing, Record& summary) {
    const std::string version = cu::detail::format_version(FERROCU_TRY(cu::driver::version()));
    const bool is_simulated = ferrocu_sim() != nullptr;
    summary = {{"driver", version}, {"simulated", is_simulated}};
    cu::Result<> all;
    const int count = FERROCU_TRY(cu::Device::count());
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        const auto device = cu::Device::at(ordinal);
        const auto added = device ? listing.add(*device) : cu::fail(device.error());
        if (!added) {
            const std::string name = concat("query GPU ", ordinal);
            all = cu::fail(
                added.error().during(all ? name : concat(all.error().message(), "; ", name)));
        }
    }
    if (!options.json) {
        std::printf("%s for CUDA %s\n", is_simulated ? "Simulated driver" : "Driver",
                    version.c_str());
        print_table(listing.lines);
    }
    return all;
}

} // namespace

int info(const InfoOptions& options) {
    Listing listing;
    Record summary;
    const auto listed = list(options, listing, summary);
    if (!listed) {
        summary.emplace_back("error", listed.error().message());
    }
    if (options.json) {
        print_json(summary, "gpus", listing.records);
    }
    return listed ? 0 : complain(listed.error().message());
}

} // namespace cli
