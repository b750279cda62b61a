suites += executable('driver_tests', 'driver_test.cpp', dependencies: test_dep,
  override_options: cpp20)
