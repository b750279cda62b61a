c_sources = files('plain.cpp', 'kept.cpp',
  'ferrocu.cpp', 'ferrocu_memory.cpp', 'ferrocu_copies.cpp',
  'cuda_drv.cpp', 'gpu_mem_util.cpp',
  'cuda_utils_arrays.cpp', 'cuda_utils_copies.cpp', 'cuda_utils_gpu.cpp')
c_exports = meson.current_source_dir() / 'exports.map'

# The static library also holds the modules' code, for those who import them.
libraries = both_libraries('ferrocu', is_clang ? c_sources : unfold.process(c_sources),
  cpp_args: '-DFERROCU_VERSION="@0@"'.format(meson.project_version()),
  objects: module_objects,
  dependencies: imports_dep,
  override_options: cpp20,
  pic: true,
  # nodelete: the workers and the exit handlers must outlive a dlclose.
  link_args: ['-Wl,--version-script=' + c_exports, '-Wl,-z,nodelete'],
  link_depends: c_exports,
  version: meson.project_version(),
  install: true,
)

ferrocu_dep = declare_dependency(link_with: libraries.get_static_lib(),
  dependencies: [modules_dep, c_headers_dep])
ferrocu_c_dep = declare_dependency(link_with: libraries.get_shared_lib(),
  dependencies: c_headers_dep)
meson.override_dependency('ferrocu', ferrocu_dep)
meson.override_dependency('ferrocu-c', ferrocu_c_dep)

if is_top
  # The legacy names are too common for the shared include folder.
  install_headers('include/ferrocu.h')
  install_headers('include/cuda_drv.h', 'include/cuda_utils.h', 'include/gpu_mem_util.h',
    subdir: 'ferrocu/legacy')
endif
