if not cudart_dep.found()
  subdir_done()
endif

oldest = '-arch=' + oldest_gpu
light = ['main', 'textbook', 'groups', 'language', 'streams', 'runtime']
variants = {'plain': {'flags': [oldest, '-lineinfo'], 'names': light + ['bugs', 'unusual']}}
if is_main_build
  variants += {
    'libraries': {'flags': [oldest], 'names': ['main', 'libraries']},
    'debug': {'flags': [oldest, '-G'], 'names': light + ['libraries']},
    'linked': {'flags': ['-arch=sm_90', '-rdc=true', '--default-stream=per-thread', '--compress-mode=speed'],
               'names': light + ['libraries', 'elsewhere']},
  }
endif

interpreted = []
foreach variant, how : variants
  objects = []
  foreach name : how['names']
    output = '@0@-@1@.o'.format(variant, name)
    objects += custom_target(output, input: 'programs' / name + '.cu', output: output, depfile: output + '.d',
      command: [nvcc_compile, '-std=c++17', how['flags']])
  endforeach
  if variant == 'linked'
    objects += custom_target(input: objects, output: 'linked.o',
      command: [nvcc, '-dlink', '-arch=sm_90', '-Xnvlink=--suppress-stack-size-warning',
                '-Xcompiler=-fPIC', '-allow-unsupported-compiler', '@INPUT@', '-o', '@OUTPUT@'])
  endif
  interpreted += executable(variant, objects, link_with: shared_lib, dependencies: cudart_dep, link_language: 'cpp')
  if variant == 'plain' and static_cudart.found()
    interpreted += executable('static', objects, link_with: shared_lib,
      dependencies: static_cudart_dep, link_language: 'cpp')
  endif
endforeach

if is_main_build
  executable('speed', dependencies: cudart_dep, link_language: 'cpp',
    sources: custom_target(input: 'speed.cu', output: 'speed.o', depfile: 'speed.o.d',
      command: [nvcc_object, '-std=c++17', '-O2']))
endif

subdir('expected')
subdir('forms')

suites += executable('interpreter_tests', 'programs_test.cpp', 'bugs_test.cpp', 'forms_test.cpp',
  cpp_args: '-DHAS_EVERY_VARIANT=' + is_main_build.to_string(),
  dependencies: support_dep, link_depends: [interpreted, run_forms, forms_ptx, cli], override_options: as_one)
suites += executable('ptx_tests', 'ptx_test.cpp', dependencies: [test_dep, test_kernels_dep],
  override_options: cpp20)
fs.copyfile('programs/bugs.cu')
