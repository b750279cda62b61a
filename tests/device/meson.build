suites += executable('device_tests', 'device_test.cpp', dependencies: test_dep,
  override_options: cpp20)
