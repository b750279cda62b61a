// The readers of names and PTX, with what no compiler here can be made to write.
#include "harness.hpp"

#include <string>
#include <vector>

#include <ferrocu/kernel.signature.hpp>

using namespace ferrocu::detail;

namespace {

using Names = std::vector<std::string>;

Names names_of(const std::optional<KernelParameters>& parameters) {
    Names names;
    for (const KernelParameter& each : parameters.value_or(KernelParameters{{.name = "unread"}})) {
        names.push_back(each.name);
    }
    return names;
}

PointeeAccess access_of(const std::string& type) {
    return KernelSignature::of({.from_type = parse_parameters("f(" + type + ")")}, {}).access(0, 1);
}

} // namespace

TEST_CASE("a list of parameters is split at its own commas only") {
    CHECK(names_of(parse_parameters("f()")).empty());
    CHECK(names_of(parse_parameters("void (anonymous namespace)::f<g(int, int)>(A<int, B<1, 2> >, "
                                    "void (*)(int, int), C<((1)>(2))>::type, , int)")) ==
          Names{"A<int, B<1, 2> >", "void (*)(int, int)", "C<((1)>(2))>::type", "int"});
    for (const char* odd : {"", "f", "f)", "f(int, ...)", "f(C<(1)<(2)>::type, int)"}) {
        CHECK_MESSAGE(!parse_parameters(odd).has_value(), odd);
    }
}

TEST_CASE("only a mangled name is demangled") {
    CHECK(demangle("_Z5scalePfmf") == "scale(float*, unsigned long, float)");
    CHECK(demangle("f").empty());
    CHECK(demangle("_Z5sca").empty());
}

TEST_CASE("a parameter's type tells whether what it points to can be written") {
    for (const char* type : {"float const*", "float const* restrict", "void const volatile*",
                             "float* const*", "A<int*> const&", "float const (*) [4][2]"}) {
        CHECK_MESSAGE(access_of(type) == PointeeAccess::read_only, type);
    }
    for (const char* type : {"float*", "float* const", "float const**", "A<int const>*"}) {
        CHECK_MESSAGE(access_of(type) == PointeeAccess::writable, type);
    }
    for (const char* type : {"unsigned long long", "A<int const*>", "int const A::*",
                             "void (*)(int const*)", "float*, float*"}) {
        CHECK_MESSAGE(access_of(type) == PointeeAccess::unknown, type);
    }
}

TEST_CASE("an entry is read whatever its layout, and one that is broken is left out") {
    const char* const ptx = R"ptx(.file 1 "a .entry quoted(.param .f32 x)"
        .entry a(.param.u64.ptr.global.align 16 p,.param .s16 n /* , .param .f32 x */,
                 .param .align 8 .u32 pair[2], .param .u64 .ptr .shared s) {}
        .entry broken(.param .u32 x .param)
        .entry cut(.param .u32)ptx";
    auto entries = parse_entries(ptx).by_symbol;
    CHECK(entries.size() == 1);
    CHECK(names_of(entries["a"].from_ptx) ==
          Names{"a pointer", "an integer of 16 bits", "", "a 64-bit integer or pointer"});
}
