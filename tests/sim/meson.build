suites += executable('sim_tests',
  'capture_test.cpp', 'context_test.cpp', 'kernel_test.cpp', 'memory_test.cpp', 'process_test.cpp',
  'progress_test.cpp', 'refusal_test.cpp', 'stream_test.cpp', 'support.cpp', 'version_test.cpp',
  dependencies: support_dep,
  # Not link_with: its run path would choose the simulator even on a machine with a driver.
  link_args: sim_lib.full_path(),
  link_depends: sim_lib,
  override_options: as_one,
)
suites += executable('sim_library_tests', 'library_test.cpp', dependencies: test_dep,
  override_options: cpp20)
