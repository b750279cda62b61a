// The simulated machine and every object in it. All of it is guarded by Lock.
#pragma once

#include "config.hpp"
#include "error.hpp"

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace ferrocu::sim {

class Pages;
struct Capture;
struct Context;
struct Event;
struct Function;
struct Module;
struct Physical;
struct Pool;
struct Region;
struct Reservation;
struct Stream;

using ContextPtr = std::shared_ptr<Context>;
using RegionPtr = std::shared_ptr<Region>;
using StreamPtr = std::shared_ptr<Stream>;

/// Whose code this thread is running.
enum class Role { application, host_function, kernel };
Role& role();

bool in_forked_child();

/// Holds the one mutex that guards all state. Stand-ins run under it already.
class Lock {
public:
    Lock();
    ~Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
};

/// A number never given before. Later ones are larger, so ids also tell age.
std::uint64_t next_id();

/// Handles are only ever looked up, so a stale one is an error and never a wild read.
template <class Handle, class Object>
struct Table : std::map<Handle, std::shared_ptr<Object>> {
    Handle add(std::shared_ptr<Object> object) {
        const std::uint64_t value = 0x0dd0'0000'0000 + 16 * next_id();
        const auto handle = (Handle)value; // a pointer or an integer
        this->emplace(handle, std::move(object));
        return handle;
    }

    std::shared_ptr<Object> get(Handle handle, CUresult otherwise) const {
        const auto found = this->find(handle);
        require(found != this->end(), otherwise);
        return found->second;
    }
};

/// The moment at which a stream has finished `count` operations.
struct Point {
    StreamPtr stream;
    std::uint64_t count = 0;
};

/// How a program can tell, with no driver call, that an operation has run.
enum class HostEffect {
    none,
    write,  // it may change memory that the host or another process reads
    signal, // it exists to be noticed: a host function, or cuStreamWriteValue on such memory
};

/// A stream's operations with one kind of host effect, as places in its queue.
struct HostEffects {
    std::uint64_t last = 0;
    std::uint64_t checked = 0; // `last`, if the background thread's last check found it able to run
};

struct Operation {
    /// Runs as the operation enters a queue: at once, or at each launch of a graph.
    std::function<void(const StreamPtr&, Operation&)> bind;
    std::vector<Point> after;
    std::function<bool()> ready;  // the operation starts once this is true
    std::function<void()> work;   // runs under the lock
    std::function<bool()> resume; // likewise, again and again until it says that it has ended
    std::function<void(CUresult)> host_work; // runs on another thread, without the lock
    HostEffect effect = HostEffect::none;
    bool polls_device_memory = false; // in `ready`
    bool awaits_signal = false;       // `ready` waits for something that other work may give
    std::uint64_t id = 0;
};

/// How far other streams are sure to have come, by their ids.
struct Predecessor {
    std::weak_ptr<Stream> stream;
    std::uint64_t count = 0;
};
using Predecessors = std::map<std::uint64_t, Predecessor>;

/// What a stream's operations come after, from one of them on.
struct Followed {
    std::uint64_t from;
    Predecessors predecessors;
};

/// The host saw that a stream had finished `count` operations, at the time of this id.
struct Sighting {
    std::uint64_t count, id;
};

struct Stream {
    std::uint64_t id = next_id();
    ContextPtr context;
    unsigned flags = 0;
    int priority = 0;
    bool legacy = false;
    bool from_green_call = false; // made by cuGreenCtxStreamCreate

    std::deque<Operation> queue;
    std::uint64_t queued = 0, finished = 0;
    std::uint64_t last_id = 0;            // of the operation that was queued last
    std::uint64_t last_blocking_call = 0; // `queued`, as the last blocking copy or fill left it
    bool in_host_function = false;
    std::shared_ptr<bool> held;
    HostEffects signals, writes;
    std::uint64_t due = 0; // the background thread runs the queue up to here

    std::vector<Followed> history;
    std::vector<Sighting> sightings;
    std::uint64_t seen_long_ago = 0;
    std::uint64_t heard_host =
        0; // the id of the last moment at which it may have waited for the host

    std::shared_ptr<Capture> capture;
    std::set<std::size_t> dependencies; // the captured nodes that the next one follows
    std::vector<CUgraphNode> listed;    // the same, as last given to a caller

    bool blocking() const { return (flags & CU_STREAM_NON_BLOCKING) == 0; }
};

/// For the device's malloc.
struct Heap {
    std::size_t size = 8 << 20, used = 0;
    /// The blocks share addresses, since the host limits how many mappings a process may have.
    std::shared_ptr<Pages> addresses;
    std::size_t addresses_left = 0;
};

struct Context {
    CUcontext handle = nullptr;
    std::uint64_t id = next_id();
    CUdevice device = 0;
    unsigned flags = 0;
    bool alive = true;
    bool destroyed = false; // the handle stays known, as it does to the real driver
    bool staging = false;   // a pageable copy is waiting, and holds up the others
    std::vector<unsigned> sms;
    StreamPtr legacy_stream;
    std::set<const Context*> peers;
    Heap heap;
    std::map<CUlimit, std::size_t> limits; // the others that were set

    CUgreenCtx green = nullptr;
    ContextPtr primary; // of a green context only
};

/// The context that owns memory, events and modules: a green one shares its primary's.
inline const ContextPtr& owner(const ContextPtr& context) {
    return context->primary ? context->primary : context;
}

struct Device : Gpu {
    std::size_t index = 0; // in the settings, before CUDA_VISIBLE_DEVICES
    std::uint64_t used = 0;
    ContextPtr primary;
    std::uint64_t primary_retains = 0;
    unsigned primary_flags = 0;
    CUmemoryPool default_pool = nullptr;
};

struct Thread {
    std::uint64_t id = next_id();
    std::vector<ContextPtr> stack;
    CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    std::map<std::uint64_t, StreamPtr> streams; // the per-thread stream, by context id
};

struct Graph {
    std::vector<Operation> nodes;
    std::vector<std::set<std::size_t>> parents; // of each node
    std::vector<RegionPtr> allocations;
    bool launched = false;
};

struct Executable {
    std::shared_ptr<Graph> graph;
    bool frees_on_launch = false;
    Point last_launch; // its stream is null before the first
};

/// Its texels are rows with no gaps, in a region of device memory.
struct Array {
    ContextPtr context;
    CUdeviceptr address = 0;
    std::size_t row_bytes = 0, height = 0, depth = 0;
};

struct Texture {
    ContextPtr context;
};

struct SmSet {
    CUdevice device = 0;
    std::vector<unsigned> sms;
};

struct State {
    State();

    const Settings settings = read_settings();
    std::mutex mutex;
    std::condition_variable progress;
    bool initialised = false;
    std::uint64_t random = settings.seed;

    std::vector<Fault> faults = settings.faults;
    std::uint64_t faults_fired = 0, all_calls = 0;
    std::map<std::string_view, std::uint64_t> calls;
    CUresult sticky = CUDA_SUCCESS;
    std::uint64_t cancelled_before = 0; // operations with a smaller id were lost to a fault

    std::vector<Device> devices;
    std::set<Thread*> threads;
    std::map<std::uint64_t, StreamPtr> busy;   // streams with unfinished work, by id
    std::map<std::uint64_t, StreamPtr> unseen; // those, and all whose end the host has not seen
    std::uint64_t races = 0;
    std::uint64_t clock = 0, launches = 0; // what kernels read as %clock and %gridid
    std::vector<std::shared_ptr<Capture>> captures;
    std::vector<CUstream> spare_stream_handles;

    Table<CUcontext, Context> contexts;
    Table<CUgreenCtx, Context> green_contexts;
    Table<CUdevResourceDesc, SmSet> descriptors;
    Table<CUstream, Stream> streams;
    Table<CUevent, Event> events;
    Table<CUgraph, Graph> graphs;
    Table<CUgraphExec, Executable> executable_graphs;
    Table<CUarray, Array> arrays;
    Table<CUtexObject, Texture> textures;
    Table<CUmemGenericAllocationHandle, Physical> physical;
    Table<CUmemoryPool, Pool> pools;
    Table<CUmodule, Module> modules;
    Table<CUlibrary, Module> libraries;
    Table<CUfunction, Function> functions; // CUkernel handles too
    std::map<CUdeviceptr, RegionPtr> regions;
    std::deque<RegionPtr> freed; // the latest, whose addresses are not given out again yet
    std::size_t freed_bytes = 0;
    std::map<CUdeviceptr, std::shared_ptr<Reservation>> reservations;
};

/// Never destroyed, so calls from exit handlers and late threads stay safe.
State& state();
Thread& this_thread();

/// Whether the simulated driver is for this CUDA version, such as 12040, or a later one.
inline bool driver_is_at_least(int version) {
    return state().settings.driver >= version;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> step) {
    return (value + step - 1) / step * step;
}

} // namespace ferrocu::sim
