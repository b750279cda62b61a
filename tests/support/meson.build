suites += executable('support_tests', 'affinity_test.cpp', 'cores_test.cpp', 'memory_test.cpp',
  'text_test.cpp', 'waiting_test.cpp', 'workers_test.cpp',
  dependencies: test_dep, override_options: as_one)
