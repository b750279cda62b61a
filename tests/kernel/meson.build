test_ptx = generator(embed, output: '@BASENAME@.ptx.h',
  arguments: embed_arguments + ['-arch=' + oldest_gpu])
test_cubin = generator(embed, output: '@BASENAME@.cubin.h',
  arguments: embed_arguments + ['-arch=sm_90'])

# The test kernels in each format, with their stand-ins.
test_kernels_dep = declare_dependency(include_directories: '.',
  link_with: static_library('test_kernels', 'kernels.cpp', fatbin.process('kernels.cu'),
    test_ptx.process('kernels.cu'), test_cubin.process('kernels.cu'),
    dependencies: sim_dep, override_options: cpp20))

suites += executable('kernel_tests', 'module_test.cpp', 'launch_test.cpp', 'graph_test.cpp',
  'generate_test.cpp', dependencies: [test_dep, test_kernels_dep], override_options: cpp20)
