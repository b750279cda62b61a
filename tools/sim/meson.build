sim_standalone = not meson.is_subproject()
sim_exports = meson.current_source_dir() / 'exports.map'

sim_dep = declare_dependency(
  include_directories: include_directories('include'),
  dependencies: [cuda_dep, meson.get_compiler('cpp').find_library('dl', required: false)],
)

# `./x run` waits for the driver, which gains little from the slower passes.
quickly_built = as_one + ['unity_size=64'] + (get_option('optimization') in ['2', '3'] ? ['optimization=1'] : [])

# The command checks the settings too, before it runs a program.
sim_config_dep = declare_dependency(include_directories: '.',
  link_with: static_library('sim_config', 'core/config.cpp',
    link_with: [module_libraries['support'], builds_units ? interface_library : []],
    dependencies: [sim_dep, unfolded_dep], override_options: quickly_built, pic: true, build_by_default: false))

subdir('ptx')
subdir('runtime')

sim_parts = {
  'build_by_default': sim_standalone,
  'install': sim_standalone,
  # Away from the loader's search path, where they would hide the real ones.
  'install_dir': get_option('libdir') / 'ferrocu' / 'sim',
}

# The driver loads it from beside itself, for the first kernel that has no stand-in.
ptx_lib = shared_module('ferrocu-ptx', ptx_sources,
  # Each operation rounds once, in the mode that its instruction names.
  cpp_args: ['-frounding-math', '-ffp-contract=off'],
  link_with: ptx_syntax,
  # A parent's debug build would make its kernels ten times as slow.
  override_options: as_one + (sim_standalone ? [] : ['optimization=2', 'debug=false']),
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,-z,nodelete'],
  kwargs: sim_parts,
)


sim_lib = shared_library(
  'cuda',
  files(
    'core/background.cpp',
    'core/capture.cpp',
    'core/context.cpp',
    'core/describe.cpp',
    'core/device.cpp',
    'core/device_memory.cpp',
    'core/error.cpp',
    'core/exit_report.cpp',
    'core/faults.cpp',
    'core/host_mappings.cpp',
    'core/order.cpp',
    'core/pages.cpp',
    'core/pool.cpp',
    'core/races.cpp',
    'core/region.cpp',
    'core/scheduler.cpp',
    'core/state.cpp',
    'core/stream.cpp',
    'core/usage.cpp',
    'driver/annotations.cpp',
    'driver/built_ins.cpp',
    'driver/call.cpp',
    'driver/capture.cpp',
    'driver/context.cpp',
    'driver/control.cpp',
    'driver/copy.cpp',
    'driver/device.cpp',
    'driver/entry.cpp',
    'driver/event.cpp',
    'driver/fill.cpp',
    'driver/graph.cpp',
    'driver/green.cpp',
    'driver/host_function.cpp',
    'driver/image.cpp',
    'driver/instance.cpp',
    'driver/ipc.cpp',
    'driver/launch.cpp',
    'driver/machine.cpp',
    'driver/managed.cpp',
    'driver/memory.cpp',
    'driver/module.cpp',
    'driver/occupancy.cpp',
    'driver/peer.cpp',
    'driver/pointer.cpp',
    'driver/pool.cpp',
    'driver/stand_in.cpp',
    'driver/stream.cpp',
    'driver/stream_memops.cpp',
    'driver/texture.cpp',
    'driver/vmm.cpp',
  ),
  dependencies: [sim_dep, sim_config_dep, unfolded_dep, dependency('threads')],
  link_with: ptx_syntax,
  override_options: quickly_built,
  gnu_symbol_visibility: 'inlineshidden',
  # nodelete: the state and the exit report must outlive a dlclose.
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete', '-Wl,--version-script=' + sim_exports],
  # A parent names only this library in its tests' `depends`.
  link_depends: [sim_exports, sim_standalone ? [] : ptx_lib],
  soversion: '1',
  kwargs: sim_parts,
)

runtime_libs = []
foreach version, exports : runtime_exports
  name = 'libcudart.so.' + version
  linked = shared_module('runtime-' + version, 'runtime/version_@0@.cpp'.format(version),
    link_whole: runtime_parts,
    link_with: sim_lib,
    dependencies: cuda_dep,
    override_options: cpp20,
    link_args: ['-Wl,-Bsymbolic', '-Wl,-soname,' + name,
                '-Wl,--version-script=@0@/runtime/exports-@1@.map'.format(meson.current_build_dir(), version)],
    link_depends: exports,
    build_by_default: false,
  )
  # Meson cannot build two libraries of one name.
  runtime_libs += custom_target(name, input: linked, output: name,
    command: ['cp', '@INPUT@', '@OUTPUT@'], kwargs: sim_parts)
endforeach

if sim_standalone
  install_headers('include/ferrocu_sim.h')
endif
