#include <algorithm>
#include <cctype>
#include <optional>

#include "probes.hpp"

using namespace test;
using cu::Device;
using cu::ErrorKind;
using cu::PciAddress;

namespace {

using Ordinals = std::vector<int>;

constexpr const char* mixed_machine = "FERROCU_SIM_GPUS=a100,l4,h100,t4,h100";

int found(const std::string& name) {
    return must(Device::find(name)).ordinal();
}

Ordinals ordinals_of(const std::vector<Device>& devices) {
    Ordinals ordinals(devices.size());
    std::transform(devices.begin(), devices.end(), ordinals.begin(),
                   [](const Device& device) { return device.ordinal(); });
    return ordinals;
}

std::string upper(std::string text) {
    std::transform(text.begin(), text.end(), text.begin(),
                   [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
    return text;
}

} // namespace

TEST_CASE("a PCI address is read in each spelling that tools print") {
    const PciAddress full{0, 0x0e, 0};
    for (const char* text :
         {"0000:0E:00.0", "00000000:0E:00.0", "0000:0e:00", " \t0000:0e:00.0\r\n", "'0:e:0.0'",
          "/sys/bus/pci/devices/0000:0e:00.0/", "/sys/devices/pci0000:00/0000:0e:00.0"}) {
        CAPTURE(text);
        CHECK(must(PciAddress::parse(text)) == full);
    }
    CHECK(must(PciAddress::parse("0e:00.0")) == PciAddress{std::nullopt, 0x0e, 0});
    CHECK(must(PciAddress::parse("3E:1F.0")).to_string() == "3e:1f.0");
    CHECK(must(PciAddress::parse("00010002:FF:02.0")).to_string() == "10002:ff:02.0");
}

TEST_CASE("a malformed PCI address is an error") {
    for (const char* text : {"", "3e", "3e.0", ":", "3e:", ":00.0", "3e:00.", "3e:00.0x",
                             "3e:00.0 x", "3g:00.0", "100:00.0", "3e:20.0", "3e:00.8", "-1:00.0",
                             ":3e:00.0", "0:0:3e:00.0", "100000000:3e:00.0", "3e:00.0.0"}) {
        CAPTURE(text);
        CHECK(fails(PciAddress::parse(text), ErrorKind::invalid_argument, "as lspci does"));
    }
    CHECK(fails(PciAddress::parse("3e:00.1"), ErrorKind::invalid_argument, "not 1"));
    CHECK(fails(PciAddress::parse(std::string(300, '0')), ErrorKind::invalid_argument, "longer"));
}

TEST_CASE("a GPU's properties are the driver's") {
    const Device device = context().device();
    const cu::DeviceProperties& is = device.properties();
    CHECK(must(Device::count()) == static_cast<int>(must(Device::all()).size()));
    CHECK(must(Device::borrow(device.native())) == device);
    CHECK(is.sm_count == must(device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)));
    CHECK(is.compute_capability.major ==
          must(device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)));
    CHECK(is.peak_bandwidth > 1e11);
    CHECK(is.peak_bandwidth < 2e13);
    CHECK(must(device.free_memory()) > 0);
    CHECK(must(device.free_memory()) <= is.total_memory);
    CHECK(device.description().starts_with("GPU 0: " + is.name + ", compute "));
    CHECK(device.description().ends_with(" GB/s, " + is.pci_address.to_string()));

    std::string text(32, '\0');
    must(cu::driver::Entry<PFN_cuDeviceGetPCIBusId_v4010>("cuDeviceGetPCIBusId",
                                                          4010)(text.data(), 32, device.native()));
    CHECK(found(text.substr(0, text.find('\0'))) == 0);
}

TEST_CASE("each GPU is found by its ordinal, its address and its UUID") {
    IN_NEW_PROCESS(mixed_machine);
    for (const Device& device : must(Device::all())) {
        const std::string number = std::to_string(device.ordinal());
        const std::string address = device.properties().pci_address.to_string();
        const std::string uuid = device.properties().uuid.to_string();
        CHECK(uuid.size() == 40);
        for (const std::string& name :
             {number, " " + number + "\n", "cuda:" + number, "GPU " + number, address,
              upper("0000" + address), uuid, upper(uuid), uuid.substr(4), uuid.substr(0, 12),
              "(UUID: " + uuid + ")"}) {
            CAPTURE(name);
            CHECK(found(name) == device.ordinal());
        }
    }
}

TEST_CASE("an unknown or malformed name is an error that lists the GPUs") {
    const std::string listed = "the GPUs are 0 (" + context().device().properties().name;
    for (const char* name : {"", " ", "99", "-1", "1.5", "0x", ":0", "cuda:", "fastest", "ff:1f.0",
                             "3e:00.1", "3e:00.0junk", "GPU-", "GPU-zzzz", "4294967296"}) {
        CAPTURE(name);
        CHECK(fails(Device::find(name), ErrorKind::no_device, listed));
    }
    CHECK(fails(Device::find(std::string(1000, '0')), ErrorKind::no_device, "longer than 256"));
    CHECK(fails(Device::at(-1), ErrorKind::no_device, listed));
}

TEST_CASE("GPUs that differ only in domain need the domain") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100@0000:3e:00.0,h100@0001:3e:00.0,h100@10002:0e:00.0");
    CHECK(found("0000:3E:00.0") == 0);
    CHECK(found("00000001:3e:00.0") == 1);
    CHECK(found("0e:00.0") == 2);
    CHECK(found("00010002:0E:00.0") == 2);
    CHECK(fails(Device::find("3e:00.0"), ErrorKind::no_device, "0000:3e:00.0"));
    CHECK(fails(Device::find("3e:00.0"), ErrorKind::no_device, "0001:3e:00.0"));
    CHECK(fails(Device::find("0002:0e:00.0"), ErrorKind::no_device, "there is none"));
}

TEST_CASE("the strongest GPU is first: by architecture, then SMs, then ordinal") {
    ON_MACHINE(mixed_machine);
    CHECK(ordinals_of(must(Device::best_first())) == Ordinals{2, 4, 1, 0, 3});
    CHECK(must(Device::best()).ordinal() == 2);
    CHECK(found(" Best") == 2);
}

TEST_CASE("ranks are dealt over the GPUs, or over a list") {
    ON_MACHINE(mixed_machine);
    const auto list = must(Device::find_all("3, cuda:0 ,best"));
    CHECK(ordinals_of(list) == Ordinals{3, 0, 2});
    std::vector<Device> dealt;
    std::vector<Device> from_list;
    for (int rank = 0; rank < 7; ++rank) {
        dealt.push_back(must(Device::for_rank(rank)));
        from_list.push_back(must(Device::for_rank(rank, list)));
    }
    CHECK(ordinals_of(dealt) == Ordinals{2, 4, 1, 0, 3, 2, 4});
    CHECK(ordinals_of(from_list) == Ordinals{3, 0, 2, 3, 0, 2, 3});
    CHECK(fails(Device::for_rank(-1), ErrorKind::invalid_argument, "rank -1"));
    CHECK(fails(Device::for_rank(0, {}), ErrorKind::invalid_argument, "empty"));
    for (const char* names : {"", " , ", "-1,0", "0,7", "0 1", "0-3"}) {
        CHECK(fails(Device::find_all(names), ErrorKind::no_device, "the GPUs are"));
    }
}

TEST_CASE("the local rank comes from the innermost launcher") {
    ON_MACHINE(mixed_machine, "SLURM_LOCALID", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
               "OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK=-1");
    CHECK_FALSE(must(cu::local_rank()).has_value());
    CHECK(found("rank") == 2);
    int rank = 0;
    for (const char* name : {"SLURM_LOCALID", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                             "OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK"}) {
        setenv(name, (std::to_string(rank) + " ").c_str(), 1);
        CHECK(must(cu::local_rank()).value_or(-1) == rank++);
    }
    CHECK(found("RANK") == 3);
    for (const char* text : {"two", "-2", "1.0", "4294967296"}) {
        setenv("LOCAL_RANK", text, 1);
        CHECK(fails(Device::find("rank"), ErrorKind::invalid_setting, "LOCAL_RANK"));
    }
}

TEST_CASE("CUDA_VISIBLE_DEVICES hides and renumbers GPUs") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100@0000:10:00.0,a100@0000:20:00.0,t4@0000:30:00.0",
               "CUDA_VISIBLE_DEVICES=2,1");
    CHECK(must(Device::count()) == 2);
    CHECK(found("30:00.0") == 0);
    CHECK(found("best") == 1);
    CHECK(must(Device::for_rank(2)).ordinal() == 1);
    CHECK(fails(Device::find("10:00.0"), ErrorKind::no_device, "there is none"));
    CHECK(fails(Device::at(2), ErrorKind::no_device, "CUDA_VISIBLE_DEVICES is set to \"2,1\""));
}

TEST_CASE("with no GPU the count is 0, and choosing is an error") {
    IN_NEW_PROCESS("CUDA_VISIBLE_DEVICES=");
    CHECK(must(Device::count()) == 0);
    CHECK(fails(Device::best(), ErrorKind::no_device));
    CHECK(fails(Device::for_rank(0), ErrorKind::no_device));
}

TEST_CASE("asking for free memory leaves no context open or current") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100/256MiB,t4/64MiB");
    const auto guard = must(context().enter());
    const auto retains = ferrocu_sim()->usage().primary_retains;
    CHECK(must(must(Device::at(1)).free_memory()) <= 64 * mib);
    CHECK(must(context().device().free_memory()) > 64 * mib);
    CHECK(ferrocu_sim()->usage().primary_retains == retains);
    CHECK(must(cu::Context::current()) == context());
}

TEST_CASE("a list is read as CUDA_VISIBLE_DEVICES is, and as files hold one") {
    const std::string uuid = gpu().properties().uuid.to_string();
    for (const std::string& names : std::vector<std::string>{
             "0,", ",0", "+0", "00", "0,-1,1", "\"0,\"", "\uFEFF0\r\n", "0\xc2\xa0", uuid + ",",
             "MIG-" + uuid + "/1/0", "MIG-" + uuid.substr(4)}) {
        CAPTURE(names);
        CHECK(ordinals_of(must(Device::find_all(names))) == Ordinals{0});
        CHECK(found(names) == 0);
    }
    CHECK(ordinals_of(must(Device::find_all(uuid + "\r\n" + uuid + "\r\n"))) == Ordinals{0, 0});
    CHECK(ordinals_of(must(Device::find_all("0,,0"))) == Ordinals{0, 0});
    CHECK(fails(Device::find("0,0"), ErrorKind::no_device, "it is a list"));
    CHECK(must(PciAddress::parse("\uFEFF0000:0e:00.0\r\n")) == PciAddress{0, 0x0e, 0});
}

TEST_CASE("a GPU that fails its queries hides no other") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,t4");
    CHECK(calls_in("cuDeviceGetName", [] { gpu(1); }) == 1);
    {
        // GPU 1 has been read, so these are GPU 0's.
        const Faults faults("cuDeviceGetName:1+:UNKNOWN");
        CHECK(must(Device::count()) == 2);
        CHECK(ordinals_of(must(Device::all())) == Ordinals{1});
        for (const std::string& name :
             {std::string("1"), std::string("best"), gpu(1).properties().uuid.to_string(),
              gpu(1).properties().pci_address.to_string()}) {
            CHECK(found(name) == 1);
        }
        const auto stream = must(cu::Stream::create(must(cu::Context::primary(gpu(1)))));
        CHECK(contents(must(cu::upload(stream, Ordinals{4, 5}))) == Ordinals{4, 5});
        CHECK(fails(Device::at(0), ErrorKind::other, "query GPU 0: the driver failed"));
        CHECK(fails(Device::find("ff:1f.0"), ErrorKind::no_device,
                    "GPU 0 did not answer: the driver"));
    }
    CHECK(must(Device::best()).ordinal() == 0);
}

TEST_CASE("if no GPU answers, the error is the driver's") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,t4", "FERROCU_SIM_FAIL=cuDeviceGet:1+:UNKNOWN");
    CHECK(fails(Device::best(), ErrorKind::other, "query GPU 0: "));
}
