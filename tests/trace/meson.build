trace_recorder = shared_module('trace_recorder', 'recorder.cpp', name_prefix: '',
  dependencies: cuda_dep, override_options: cpp20)
suites += executable('trace_tests', 'trace_test.cpp', link_depends: trace_recorder,
  dependencies: test_dep, override_options: cpp20)
