suites += executable('context_tests', 'context_test.cpp', 'partition_test.cpp',
  dependencies: test_dep, override_options: as_one)
