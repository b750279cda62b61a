suites += executable('array_tests', 'vector_test.cpp', 'mapped_test.cpp', 'host_test.cpp',
  'generate_test.cpp', 'graph_test.cpp', 'text_test.cpp', 'save_file_test.cpp',
  'save_pipe_test.cpp',
  dependencies: test_dep, override_options: as_one)
