if cudart_dep.found()
  outside = custom_target('outside.o', input: 'outside.cu', output: 'outside.o',
    depfile: 'outside.o.d',
    command: [nvcc_object, '-std=c++17'])
  suites += executable('interop_tests', 'interop_test.cpp', outside,
    dependencies: [test_dep, cudart_dep],
    override_options: cpp20)
endif

if cudart_dep.found() and is_main_build
  doctest_headers = doctest_dep.get_variable(internal: 'headers', default_value: '')
  suites += executable('with_nvcc_tests',
    custom_target(input: ['with_nvcc_test.cu', installed_headers], output: 'with_nvcc_test.o',
      depfile: 'with_nvcc_test.o.d',
      command: [nvcc_with_ferrocu, '-Xcompiler=-O0', '-I' + meson.project_source_root() / 'tests/harness',
                '-I' + meson.project_source_root() / 'tools/sim/include',
                doctest_headers == '' ? [] : ['-isystem', fs.parent(doctest_headers)]]),
    link_with: shared_lib, dependencies: [support_dep, cudart_dep, system_deps], link_language: 'cpp')
endif
