mixed_load = static_library('mixed_load', 'mixed.cpp',
  dependencies: [ferrocu_dep, test_kernels_dep], override_options: cpp20)

# It takes minutes and a whole GPU, so it is run by hand.
executable('load', 'load.cpp', 'large.cpp', link_with: mixed_load,
  dependencies: [ferrocu_dep, sim_dep, dependency('threads')], override_options: cpp20)

suites += executable('hostile_tests', 'hostile_test.cpp', 'load_test.cpp', link_with: mixed_load,
  dependencies: [test_dep, test_kernels_dep], override_options: cpp20)
