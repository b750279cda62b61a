test_ptx = generator(embed, output: '@BASENAME@.ptx.h',
  arguments: embed_arguments + ['-arch=' + oldest_gpu])
test_cubin = generator(embed, output: '@BASENAME@.cubin.h',
  arguments: embed_arguments + ['-arch=sm_90'])

# The test kernels in each format, with their stand-ins.
test_kernels_dep = declare_dependency(include_directories: '.',
  link_with: static_library('test_kernels', 'kernels.cpp', fatbin.process('kernels.cu'),
    test_ptx.process('kernels.cu'), test_cubin.process('kernels.cu'),
    include_directories: '../harness', dependencies: sim_dep, override_options: cpp20))

# Fatbins whose PTX is packed in the other ways that nvcc has.
packed_kernels = []
foreach name, mode : {'lz4': 'speed', 'plain': 'none'}
  packed_kernels += generator(embed, output: '@BASENAME@_' + name + '.fatbin.h',
    arguments: embed_arguments + ['-arch=' + oldest_gpu, '--compress-mode=' + mode],
  ).process('kernels.cu')
endforeach

# The second stands for the built-ins, of which only the name matters.
# Its functions that do nothing declare no parameters.
untyped = meson.get_compiler('c').get_supported_arguments('-fno-sanitize=function')
old_nvrtc = [
  shared_module('old_nvrtc', 'old_nvrtc.c', c_args: untyped, dependencies: dependency('dl')),
  shared_module('old_builtins', 'old_nvrtc.c', dependencies: dependency('dl'),
    link_args: '-Wl,-soname,libnvrtc-builtins.so.12.99'),
]
cubin_only = generator(embed, output: '@BASENAME@_cubin_only.fatbin.h',
  arguments: embed_arguments + ['-gencode=arch=compute_90,code=sm_90', '-Xfatbin=-compress-all'])

# The last is by itself, since argument_test.cpp defines types that it has from the toolkit.
suites += executable('kernel_tests',
  'generate_test.cpp', 'module_test.cpp', 'compile_test.cpp', 'argument_test.cpp', 'launch_test.cpp',
  'graph_test.cpp', 'element_test.cpp',
  cubin_only.process('kernels.cu'), test_ptx.process('typed.cu'), packed_kernels,
  dependencies: [test_dep, test_kernels_dep], link_depends: old_nvrtc,
  override_options: as_one + ['unity_size=6'])
suites += executable('signature_tests', 'signature_test.cpp', dependencies: test_dep,
  override_options: cpp20)

authored_images = []
foreach file, architecture : {'authored.cu': oldest_gpu, 'hopper.cu': 'compute_90'}
  header = fs.stem(file) + '.fatbin.h'
  authored_images += custom_target(header, input: file, output: header, depfile: header + '.d',
    command: [embed, embed_arguments, '-arch=' + architecture, '-I' + meson.project_source_root() / 'include'])
endforeach
authored_dep = declare_dependency(sources: authored_images, dependencies: test_kernels_dep)
suites += executable('authoring_tests',
  'link_test.cpp', 'typed_test.cpp', 'options_test.cpp', 'texture_test.cpp',
  dependencies: [test_dep, authored_dep], override_options: as_one)
