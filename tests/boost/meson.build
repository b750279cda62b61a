# A program of the driver's API that knows nothing of ferrocu. It prints what its copies came to.
copier = executable('copier',
  'program/main.cpp', 'program/machine.cpp', 'program/data.cpp', 'program/order.cpp',
  'program/errors.cpp',
  include_directories: '../../tools',
  dependencies: [sim_dep, dependency('threads')],
  link_args: driver_link_args, link_depends: sim_lib, override_options: as_one)

static_cudart = cxx.find_library('cudart_static', dirs: toolkit_libs, required: false)
static_cudart_dep = [static_cudart, cxx.find_library('rt', required: false), system_deps]
with_runtime = []
if static_cudart.found()
  foreach streams : ['legacy', 'per-thread']
    with_runtime += executable('with_runtime_' + streams,
      custom_target(input: 'with_runtime.cu', output: 'with_runtime_@0@.o'.format(streams),
        depfile: 'with_runtime_@0@.o.d'.format(streams),
        command: [nvcc_object, '--default-stream', streams]),
      dependencies: static_cudart_dep, link_language: 'cpp')
  endforeach
endif

suites += executable('boost_tests', 'differential_test.cpp', 'launch_test.cpp',
  include_directories: '../cli', dependencies: support_dep,
  link_depends: [cli, boost_lib, copier, with_runtime], override_options: as_one)
