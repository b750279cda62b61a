#include "call.hpp"

#include "core/faults.hpp"
#include "core/scheduler.hpp"

#include <unordered_map>

namespace ferrocu::sim {
namespace {

struct Symbol {
    std::string_view base;
    int since;
};

const Symbol& find_symbol(std::string_view symbol) {
    static constexpr std::pair<std::string_view, Symbol> rows[] = {
#define FUNCTION(name, since, symbol) {#symbol, {name, since}},
#define PER_THREAD FUNCTION
#include "core/functions.def"
#undef PER_THREAD
#undef FUNCTION
    };
    static const auto* const symbols =
        new std::unordered_map<std::string_view, Symbol>(std::begin(rows), std::end(rows));
    return symbols->at(symbol);
}

} // namespace

void begin_call(const char* symbol, Needs needs) {
    State& sim = state();
    const auto& [function, since] = find_symbol(symbol);
    ++sim.calls[function];
    // Look-ups stay out of the total: how many a program makes says nothing about its work.
    const bool is_work = needs != Needs::nothing;
    sim.all_calls += is_work ? 1 : 0;
    inject_fault(function, is_work);
    require(since <= sim.settings.driver, CUDA_ERROR_NOT_SUPPORTED);
    require(needs < Needs::init || sim.initialised, CUDA_ERROR_NOT_INITIALIZED);
    if (needs >= Needs::no_fault) {
        check_sticky();
    }
}

} // namespace ferrocu::sim
