// What the groups of cases share: the entry points, memory, and how a result is printed.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <string>
#include <vector>

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// Ends the program if a call that sets a case up fails.
#define MUST(call) must(call, #call)
void must(CUresult code, const char* call);

enum class Way { up, down };

struct Ends {
    CUdeviceptr host;
    CUdeviceptr device;
};

/// One of the driver's copy functions, as a program finds it.
struct Entry {
    [[nodiscard]] bool has(const char* part) const { return name.find(part) != std::string::npos; }
    [[nodiscard]] bool is_async() const { return has("Async"); }
    [[nodiscard]] bool is_box() const { return has("2D") || has("3D"); }
    [[nodiscard]] bool goes(Way way) const { return !has(way == Way::up ? "DtoH" : "HtoD"); }

    /// The stream that a copy which is given this one runs on.
    [[nodiscard]] CUstream stream_for(CUstream given) const;

    /// What `operator()` moves, which for a box is a whole number of slices.
    [[nodiscard]] std::size_t moved(std::size_t bytes) const;

    /// Copies about that many bytes, within `span_of(bytes)` on each side.
    CUresult operator()(Way way, Ends ends, std::size_t bytes, CUstream stream) const;

    std::string name;
    int version;
    bool is_per_thread;
    bool is_looked_up;
    void* function;
    std::string title;
};

constexpr std::size_t span_of(std::size_t bytes) {
    return bytes + bytes / 4 + 256 * kib;
}

/// Each that the driver has, in each form, by its symbol and by cuGetProcAddress.
std::vector<Entry> all_entries();

/// One for each function.
std::vector<Entry> plain_entries();

template <class Body>
void each_way(const std::vector<Entry>& entries, const Body& body) {
    for (const Entry& entry : entries) {
        for (const Way way : {Way::up, Way::down}) {
            if (entry.goes(way)) {
                body(entry, way);
            }
        }
    }
}

CUDA_MEMCPY2D rectangle(Way way, Ends ends, std::size_t bytes);
CUDA_MEMCPY3D box(Way way, Ends ends, std::size_t bytes);

CUdeviceptr address_of(const void* pointer);

/// The primary context of GPU 0, which is then current.
CUcontext open_context();

CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);

/// Memory for copies of up to `largest` bytes. It is set and read without any pageable copy.
class Arena {
public:
    explicit Arena(std::size_t largest);
    Arena(const Arena&) = delete;
    Arena& operator=(const Arena&) = delete;
    ~Arena();

    /// Gives the source new bytes, and clears the destination.
    void prepare(Way way, Ends where, std::size_t bytes);

    /// Of the span of a copy of that size, in any memory.
    [[nodiscard]] std::size_t digest(CUdeviceptr address, std::size_t bytes);

    /// Prepares, copies, and describes the outcome. A pageable source is overwritten on return, and
    /// a pageable destination is read then, except in a batch, which promises neither.
    std::string copy(const Entry& entry, Way way, Ends where, std::size_t bytes, CUstream stream);

    std::vector<unsigned char> pageable;
    Ends ends{};

private:
    void set(CUdeviceptr address, std::size_t length, bool is_source);

    unsigned char* pinned_ = nullptr;
    CUstream stream_ = new_stream();
    std::size_t round_ = 0;
};

std::string describe(const Entry& entry, Way way, std::size_t bytes);
std::string name_of(CUresult code);
void print(const std::string& line);

/// Counts a copy that boost should take. The totals are printed at the end.
void expect_taken(Way way, bool is_taken = true);
void print_expected();

// The groups.
void every_entry();
void kinds_of_memory();
void many_threads();
void kinds_of_stream();
void earlier_work();
void captures();
void bad_arguments();
void lifetimes();
void injected_faults();
