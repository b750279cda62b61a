suites += executable('driver_tests', 'driver_test.cpp', dependencies: test_dep,
  cpp_args: '-DFERROCU_STUB="@0@"'.format(toolkit / 'lib64/stubs/libcuda.so'),
  override_options: cpp20)
