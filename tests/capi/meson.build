# The cases call the driver too. They link the simulator but keep no path to it, so that on a
# machine with a GPU the loader finds the real one.
driver_link_args = ['-L' + fs.parent(sim_lib.full_path()), '-l:libcuda.so.1']
c_check = static_library('c_check', 'check.cpp', include_directories: '../harness',
  dependencies: [doctest_dep, sim_dep, c_headers_dep], override_options: cpp20)
c_test_dep = [declare_dependency(link_with: c_check), support_dep, ferrocu_c_dep]

# As the oldest standard that the header supports.
unchecked = executable('unchecked', 'unchecked.cpp',
  dependencies: [ferrocu_c_dep, dependency('threads')], override_options: ['cpp_std=c++11'])

# An object that was compiled against the original cuda_utils.h, linked in both ways.
relinked_object = static_library('relinked', 'relinked.cpp', cpp_args: '-D_GLIBCXX_USE_CXX11_ABI=0',
  dependencies: c_headers_dep, override_options: ['cpp_std=c++11'])
relinked = []
foreach kind, library : {'shared': shared_lib, 'static': static_lib}
  relinked += executable('relinked_' + kind, link_whole: relinked_object, link_with: library,
    dependencies: system_deps, link_language: 'cpp')
endforeach

# Apart, since the flags for importing modules do not suit C files.
with_cpp = static_library('with_cpp', 'with_cpp_test.cpp',
  dependencies: [internal_dep, doctest_dep, sim_dep], include_directories: '../harness',
  override_options: cpp20)

suites += executable('capi_tests',
  'support.c', 'errors_test.c', 'library_test.cpp',
  'api_context_test.c', 'api_memory_test.c', 'api_kernel_test.c', 'shapes_test.c',
  'drv_context_test.c', 'drv_memory_test.c', 'work_buffer_test.c',
  'utils_arrays_test.c', 'utils_copies_test.c', 'utils_gpu_test.c', 'templates_test.cpp',
  'status_test.cpp', 'int_status_test.cpp', 'relink_test.cpp',
  c_args: ['-D_POSIX_C_SOURCE=200809L', '-DFERROCU_VERSION="@0@"'.format(meson.project_version())],
  dependencies: c_test_dep,
  link_whole: with_cpp,
  link_args: driver_link_args,
  link_depends: [sim_lib, trace_recorder, unchecked, relinked],
  override_options: cpp20 + ['c_std=c99'],
)

if cudart_dep.found()
  runtime_test = custom_target('runtime_test.o', input: 'runtime_test.cu', output: 'runtime_test.o',
    depfile: 'runtime_test.o.d',
    command: [nvcc_object, '-std=c++17'])
  suites += executable('runtime_tests', runtime_test,
    dependencies: [c_test_dep, cudart_dep],
    link_args: driver_link_args,
    link_depends: sim_lib,
    link_language: 'cpp',
  )
endif
