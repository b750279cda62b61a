if static_cudart.found()
  outside = custom_target('outside.o', input: 'outside.cu', output: 'outside.o',
    depfile: 'outside.o.d',
    command: [nvcc, '-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@', '-std=c++17',
              '-arch=' + oldest_gpu, '-Xcompiler=-fPIC', '-allow-unsupported-compiler',
              '-Wno-deprecated-gpu-targets', '-I' + meson.project_source_root() / 'capi/include'])
  suites += executable('interop_tests', 'interop_test.cpp', outside,
    dependencies: [test_dep, static_cudart, cxx.find_library('rt', required: false)],
    override_options: cpp20)
endif
