suites += executable('error_tests', 'result_test.cpp', dependencies: test_dep, override_options: cpp20)
