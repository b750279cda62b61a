suites += executable('transfer_tests', 'stall_test.cpp', 'copy_test.cpp', 'fill_test.cpp',
  'staging_test.cpp', 'burst_test.cpp', 'contexts_test.cpp', 'fallback_test.cpp',
  'built_in_test.cpp', 'device_range_test.cpp', 'managed_test.cpp', 'two_gpus_test.cpp',
  dependencies: test_dep, override_options: as_one)
suites += executable('queued_tests', 'queued_test.cpp', 'queued_c_test.cpp', 'queued_hazard_test.cpp',
  dependencies: [test_dep, test_kernels_dep], override_options: as_one)

if fs.is_file('shapes/meson.build')
  subdir('shapes')
endif
