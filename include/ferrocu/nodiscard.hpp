#pragma once

// Makes a discarded `Result` warn wherever it comes from, which an attribute on an alias cannot.
// Early releases of tl::expected lack the attribute, and it counts only ahead of the definition.
#ifndef TL_EXPECTED_HPP
namespace tl {
template <class T, class E>
class [[nodiscard]] expected; // NOLINT(readability-identifier-naming)
} // namespace tl
#endif
