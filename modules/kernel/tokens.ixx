/// Splits PTX and CUDA C++ into words and marks.
export module ferrocu.kernel.tokens;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

class Tokens {
public:
    explicit Tokens(std::string_view text) noexcept : text_(text) {}

    /// A word, a quoted literal or one mark; empty at the end. Comments are passed over. A word
    /// may begin with a dot, as PTX's directives do.
    std::string_view next() noexcept;

    [[nodiscard]] std::string_view peek() const noexcept { return Tokens(*this).next(); }

    /// Takes the next token if it is this one.
    bool accept(std::string_view token) noexcept { return peek() == token && !next().empty(); }

private:
    std::string_view text_;
};

/// The text from its first word that is not in a comment.
[[nodiscard]] std::string_view skip_comments(std::string_view text) noexcept;

} // namespace ferrocu::detail
} // extern "C++"
