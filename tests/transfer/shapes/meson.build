suites += executable('shapes_tests', 'box_test.cpp', 'batch_test.cpp', dependencies: test_dep,
  override_options: as_one)
