import ferrocu.file.header;

namespace ferrocu {
namespace {

constexpr auto all_element_traits = std::to_array<detail::ElementTraits>({
    {"BOOL", 8, "b1"},  {"U8", 8, "u1"},        {"U16", 16, "u2"},    {"U32", 32, "u4"},
    {"U64", 64, "u8"},  {"I8", 8, "i1"},        {"I16", 16, "i2"},    {"I32", 32, "i4"},
    {"I64", 64, "i8"},  {"F16", 16, "f2"},      {"BF16", 16, ""},     {"F32", 32, "f4"},
    {"F64", 64, "f8"},  {"C64", 64, "c8"},      {"C128", 128, "c16"}, {"F4", 4, ""},
    {"F6_E2M3", 6, ""}, {"F6_E3M2", 6, ""},     {"F8_E4M3", 8, ""},   {"F8_E4M3FNUZ", 8, ""},
    {"F8_E5M2", 8, ""}, {"F8_E5M2FNUZ", 8, ""}, {"F8_E8M0", 8, ""},
});
static_assert(all_element_traits.size() == static_cast<std::size_t>(ElementType::f8_e8m0) + 1);

detail::ElementTraits traits_of(ElementType type) noexcept {
    const auto index = static_cast<std::size_t>(type);
    return index < all_element_traits.size() ? all_element_traits[index]
                                             : detail::ElementTraits{"unknown", 0, ""};
}

} // namespace

std::span<const detail::ElementTraits> detail::element_traits() noexcept {
    return all_element_traits;
}

const char* name_of(ElementType type) noexcept {
    return traits_of(type).name;
}

unsigned bits_of(ElementType type) noexcept {
    return traits_of(type).bits;
}

} // namespace ferrocu
