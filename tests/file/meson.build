fs.copyfile('oracle.py')
suites += executable('file_tests', 'bytes_test.cpp', 'format_test.cpp', 'load_test.cpp',
  'model_test.cpp', 'oracle_test.cpp', 'save_test.cpp', 'with_c_test.cpp',
  dependencies: test_dep, override_options: as_one)
