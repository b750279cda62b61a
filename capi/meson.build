# The library: the modules' code and the C layer over it.

# As one object, so that a static link takes all of it or none. A program that also links the shared
# library would otherwise get part of its state from each.
library_object = custom_target('ferrocu.o', input: module_objects, output: 'ferrocu.o',
  command: [cxx.cmd_array(), '-r', '-nostdlib', '-fno-sanitize=all', '@INPUT@', '-o', '@OUTPUT@'])

# Apart from that object, so that a static link leaves it out of a program that has these names itself.
cpp_linkage = static_library('cpp_linkage', 'legacy/cuda_utils_cpp_linkage.cpp',
  dependencies: c_headers_dep, pic: true, override_options: cpp20 + ['b_lto=false'],
  build_by_default: false).extract_all_objects(recursive: false)

exports = meson.current_source_dir() / 'exports.map'
system_deps = [dependency('threads'), dependency('dl')]
# Units that are compiled as modules call their interfaces' initialisers.
initialisers = builds_units ? interface_objects : []
shared_lib = shared_library('ferrocu', library_object,
  objects: [initialisers, cpp_linkage],
  dependencies: system_deps,
  link_language: 'cpp',
  # nodelete: the workers and the exit handlers must outlive a dlclose.
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions'],
  link_depends: exports,
  version: meson.project_version(),
  install: true,
)
static_lib = static_library('ferrocu', library_object, objects: [initialisers, cpp_linkage],
  dependencies: system_deps, link_language: 'cpp', pic: true, install: true)

# Shared unless a parent asks, since each copy of the library has pools and workers of its own.
foreach name, interface : {'ferrocu': import_dep, 'ferrocu-cpp': header_dep, 'ferrocu-c': c_headers_dep}
  meson.override_dependency(name, declare_dependency(link_with: shared_lib, dependencies: interface),
    static: false)
  meson.override_dependency(name, declare_dependency(link_with: static_lib, dependencies: interface),
    static: true)
endforeach

ferrocu_dep = declare_dependency(link_with: shared_lib, dependencies: internal_dep)
ferrocu_c_dep = declare_dependency(link_with: shared_lib, dependencies: c_headers_dep)

if is_top
  # The legacy names are too common for the shared include folder.
  install_headers('include/ferrocu.h')
  install_headers('include/cuda_drv.h', 'include/cuda_utils.h', 'include/gpu_mem_util.h',
    subdir: 'ferrocu/legacy')
endif
