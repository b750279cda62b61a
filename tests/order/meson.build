suites += executable('order_tests', 'footprint_test.cpp', 'order_test.cpp', 'waits_test.cpp',
  'reuse_test.cpp', 'failure_test.cpp', 'property_test.cpp', 'words.cpp',
  fatbin.process('words.cu'), dependencies: test_dep, override_options: as_one)
