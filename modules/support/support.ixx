/// What the library needs of the host, and that knows nothing of CUDA.
export module ferrocu.support;

export import :text;
export import :waiting;
export import :paths;
export import :system_files;
export import :affinity;
export import :cores;
export import :workers;
export import :host_memory;
export import :pages;
export import :host_copy;
export import :fatbin;

extern "C++" {
export namespace ferrocu::detail {

/// The process's one `T`, made on first use. It is never destroyed, since other threads and the
/// destructors of statics may use it while the process exits.
template <class T>
[[nodiscard]] T& process_wide() {
    static T& one = *new T;
    return one;
}

/// The objects of one type that are alive in the process.
template <class T>
class LiveObjects {
public:
    static void add(const std::shared_ptr<T>& object) {
        auto& [mutex, all] = process_wide<State>();
        const std::scoped_lock lock(mutex);
        if (all.size() == all.capacity()) {
            std::erase_if(all, [](const auto& known) { return known.expired(); });
            all.reserve(2 * all.size());
        }
        all.push_back(object);
    }

    /// Those for which `is_wanted` holds. It is asked, and the rest are dropped, outside the lock.
    template <class Predicate>
    [[nodiscard]] static std::vector<std::shared_ptr<T>> find(const Predicate& is_wanted) {
        auto& [mutex, all] = process_wide<State>();
        std::vector<std::shared_ptr<T>> found;
        std::unique_lock lock(mutex);
        found.reserve(all.size());
        for (const auto& known : all) {
            found.push_back(known.lock());
        }
        lock.unlock();
        std::erase_if(found, [&](const auto& object) { return !object || !is_wanted(*object); });
        return found;
    }

private:
    struct State {
        std::mutex mutex;
        std::vector<std::weak_ptr<T>> all;
    };
};

template <class Signature>
class FunctionRef;

/// A callable that is only borrowed for a call, so that unlike `std::function` it never allocates.
template <class R, class... A>
class FunctionRef<R(A...)> {
public:
    template <class F>
    FunctionRef(const F& function) noexcept
        : function_(&function), call_([](const void* erased, A... arguments) -> R {
              return (*static_cast<const F*>(erased))(std::forward<A>(arguments)...);
          }) {}

    R operator()(A... arguments) const { return call_(function_, std::forward<A>(arguments)...); }

private:
    const void* function_;
    R (*call_)(const void*, A...);
};

} // namespace ferrocu::detail
} // extern "C++"
