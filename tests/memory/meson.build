suites += executable('memory_tests',
  'pool_test.cpp', 'allocator_test.cpp', 'buffer_test.cpp', 'fault_test.cpp', 'host_test.cpp',
  'cache_test.cpp', 'full_test.cpp', 'property_test.cpp', 'safety_test.cpp', 'system_test.cpp',
  dependencies: test_dep, override_options: as_one)
