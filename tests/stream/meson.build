suites += executable('stream_tests', 'callback_test.cpp', 'queue_test.cpp',
  dependencies: test_dep, override_options: cpp20)
