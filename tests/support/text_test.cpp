#include "harness.hpp"

#include <cstdint>
#include <cstdlib>
#include <optional>

#include <ferrocu/support.hpp>

namespace text = ferrocu::detail;
using namespace test;

TEST_CASE("sizes are read in their ordinary spellings") {
    const std::pair<const char*, std::size_t> cases[] = {
        {"0", 0},
        {"4096", 4096},
        {"+4096", 4096},
        {"12 B", 12},
        {"1 byte", 1},
        {"12 Bytes", 12},
        {"64k", 64 * kib},
        {"64K", 64 * kib},
        {"64Ki", 64 * kib},
        {"64 KiB", 64 * kib},
        {"64kB", 64'000},
        {"3m", 3 * mib},
        {"1.5 GiB", 1536 * mib},
        {".5G", 512 * mib},
        {"2.G", 2 * gib},
        {"2GB", 2'000'000'000},
        {"1.1MB", 1'100'000},
        {"1T", 1024 * gib},
        {"1e6", 1'000'000},
        {"0x1000", 4096},
        {"0XFFB", 4091},
        {"1,048,576", mib},
        {"1_048_576", mib},
        {"1 048 576 B", mib},
        {"1,024.5 KiB", mib + 512},
        {" \"16 MIB\"\r\n", 16 * mib},
        {"\uFEFF16M\r", 16 * mib},
        {"\u201C16\u00A0MiB\u201D", 16 * mib},
        {"1\u202F048\u202F576", mib},
        {"1,5G", 1536 * mib},
        {"1024,000", 1024000},
        {"0,125 GiB", 128 * mib},
        {"1024,500 KiB", mib + 512},
        {"1.024,5 KiB", mib + 512},
        {"1 024,500 KiB", mib + 512},
        {"1,024", 1024},
        {"1,048,576 KiB", gib},
    };
    for (const auto& spelling : cases) {
        INFO(std::string(spelling.first));
        CHECK(text::parse_size(spelling.first).value_or(SIZE_MAX) == spelling.second);
    }
}

TEST_CASE("what is not a size is refused, with the cause") {
    for (const std::string typed : {"",
                                    " ",
                                    "K",
                                    "-1",
                                    "-0",
                                    "+-1",
                                    "1.5",
                                    "1,5",
                                    "1,5,5G",
                                    "1.5,5G",
                                    ",",
                                    "12 parsecs",
                                    "1KK",
                                    "1 2",
                                    "1G5",
                                    "nan",
                                    "inf",
                                    "1e999",
                                    "0x",
                                    "0x1.8",
                                    "99999999999999999999",
                                    "0xffffffffffffffff",
                                    "9000T"}) {
        CAPTURE(typed);
        const auto size = text::parse_size(typed);
        REQUIRE_FALSE(size.has_value());
        CHECK_FALSE(size.error().empty());
    }
    CHECK(text::parse_size(std::string(mib, '1')).error() == "it is longer than 256 characters");
}

TEST_CASE("a comma that could group thousands or mark decimals is refused, with both readings") {
    CHECK(text::parse_size("1,500 MB").error() ==
          "its comma could mark thousands or decimals: write 1500 or 1.500");
}

TEST_CASE("a setting is read as people save it") {
    for (const char* saved : {"Two Words", "\uFEFFTwo Words\r\n", " \"Two Words\" ",
                              "'Two Words'\r", "\u00A0\u2018Two Words\u2019\u200B"}) {
        setenv("FERROCU_TEST_SETTING", saved, 1);
        CHECK(text::setting("FERROCU_TEST_SETTING") == "two words");
        CHECK(text::path_setting("FERROCU_TEST_SETTING") == "Two Words");
    }
    setenv("FERROCU_TEST_SETTING", "\uFEFF\"\"\r", 1);
    CHECK(text::setting("FERROCU_TEST_SETTING").empty());
    unsetenv("FERROCU_TEST_SETTING");
    CHECK(text::path_setting("FERROCU_TEST_SETTING").empty());
}

TEST_CASE("sizes are written in the largest unit that fits") {
    CHECK(text::format_size(0) == "0 B");
    CHECK(text::format_size(1023) == "1023 B");
    CHECK(text::format_size(1536) == "1.5 KiB");
    CHECK(text::format_size(mib - 1) == "1.0 MiB");
    CHECK(text::format_size(96 * gib) == "96 GiB");
    CHECK(text::format_size(SIZE_MAX) == "16 EiB");
}

TEST_CASE("switches and numbers must be the whole text") {
    for (const char* on : {"on", " YES", "True\n", "'1'"}) {
        CHECK(text::parse_switch(text::normalise(on)) == std::optional(true));
    }
    for (const char* off : {"OFF", "no", "false", "0"}) {
        CHECK(text::parse_switch(text::normalise(off)) == std::optional(false));
    }
    CHECK_FALSE(text::parse_switch("only").has_value());
    CHECK(text::parse_number("ff", 16).value_or(0) == 255);
    for (const char* bad : {"", "1x", "-1", "18446744073709551616"}) {
        CHECK_FALSE(text::parse_number(bad).has_value());
    }
    CHECK(text::parse_number(std::string(256, '0')).has_value());
    CHECK_FALSE(text::parse_number(std::string(257, '0')).has_value());
}

TEST_CASE("quoted text stays on one line") {
    // A C1 control, a mark that reverses text, an overlong form, a surrogate and a cut character.
    CHECK(text::quote("\xC2\x9B\xE2\x80\xAE\xC0\xAF\xED\xA0\x80\U0001F600\xE2\x82") ==
          R"("\xc2\x9b\xe2\x80\xae\xc0\xaf\xed\xa0\x80)"
          "\U0001F600"
          R"(\xe2\x82")");
    CHECK(text::quote("a\nb\033") == "\"a b \"");
    CHECK(text::quote(std::string(255, 'a') + "\u00E9") == "\"" + std::string(255, 'a') + "...\"");
    CHECK(text::concat("at ", -1, " of ", SIZE_MAX) == "at -1 of 18446744073709551615");
}
