suites += executable('stream_tests', 'queue_test.cpp', dependencies: test_dep, override_options: cpp20)
