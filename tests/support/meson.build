suites += executable('support_tests', 'cores_test.cpp', 'text_test.cpp', 'workers_test.cpp',
  dependencies: test_dep, override_options: cpp20)
