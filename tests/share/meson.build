suites += executable('share_tests', 'active_test.cpp', 'ipc_test.cpp', 'peer_test.cpp',
  'rdma_test.cpp', dependencies: test_dep, override_options: cpp20)
