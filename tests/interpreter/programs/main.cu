// Usage: programs NAME
#include "common.cuh"

int main(int count, char** arguments) {
    const auto found = programs().find(count == 2 ? arguments[1] : "");
    if (found == programs().end()) {
        std::puts("no such program");
        return 2;
    }
    found->second();
    CHECK(cudaDeviceSynchronize());
}
