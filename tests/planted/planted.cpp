// Commits the fault that its argument names, to show that a sanitizer's build catches it.
#include <atomic>
#include <climits>
#include <string_view>
#include <thread>

namespace {

// Volatile, so that the optimiser keeps each fault.
volatile int number = INT_MAX;
int* volatile pointer = nullptr;

void leak() {
    pointer = new int;
    pointer = nullptr;
}

/// The sanitizer can miss two writes at one instant. A relaxed flag parts them, and orders nothing.
void race() {
    std::atomic<bool> is_written = false;
    const std::jthread other([&] {
        number = 1;
        is_written.store(true, std::memory_order_relaxed);
    });
    while (!is_written.load(std::memory_order_relaxed)) {
        std::this_thread::yield();
    }
    number = 2;
}

} // namespace

int main(int count, char** arguments) {
    const std::string_view fault = count == 2 ? arguments[1] : "";
    if (fault == "use-after-free") {
        pointer = new int;
        delete pointer;
        number = *pointer;
    } else if (fault == "leak") {
        // On a thread that ends, so that no stack still holds the address.
        std::thread(leak).join();
    } else if (fault == "overflow") {
        number = number + 1;
    } else if (fault == "race") {
        race();
    } else {
        return 2;
    }
}
