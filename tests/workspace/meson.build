suites += executable('workspace_tests', 'workspace_test.cpp',
  dependencies: [test_dep, test_kernels_dep], override_options: cpp20)
