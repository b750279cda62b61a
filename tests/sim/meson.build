sim_tests = executable(
  'sim_tests',
  files(
    'capture_test.cpp',
    'context_test.cpp',
    'kernel_test.cpp',
    'main.cpp',
    'memory_test.cpp',
    'process_test.cpp',
    'stream_test.cpp',
    'support.cpp',
  ),
  dependencies: [sim_dep, doctest_dep, dependency('threads')],
  link_with: sim_lib,
  # A RUNPATH yields to LD_LIBRARY_PATH, which can then choose the real driver; an RPATH does not.
  link_args: '-Wl,--enable-new-dtags',
  override_options: cpp20,
)
