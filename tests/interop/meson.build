if cudart_dep.found()
  outside = custom_target('outside.o', input: 'outside.cu', output: 'outside.o',
    depfile: 'outside.o.d',
    command: [nvcc_object, '-std=c++17'])
  suites += executable('interop_tests', 'interop_test.cpp', outside,
    dependencies: [test_dep, cudart_dep],
    override_options: cpp20)
endif
