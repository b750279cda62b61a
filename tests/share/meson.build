suites += executable('share_tests', 'current_test.cpp', 'ipc_test.cpp', 'peer_test.cpp',
  'rdma_test.cpp', 'moved_test.cpp', 'ownership_test.cpp',
  cxx.has_header('dlpack/dlpack.h') ? 'dlpack_test.cpp' : [],
  dependencies: [test_dep, authored_dep], override_options: as_one)
suites += executable('heat_tests', 'heat_test.cpp', dependencies: support_dep,
  link_depends: get_variable('heat', []), override_options: cpp20)
