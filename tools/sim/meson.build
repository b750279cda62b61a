sim_standalone = not meson.is_subproject()
sim_exports = meson.current_source_dir() / 'exports.map'

sim_dep = declare_dependency(
  include_directories: include_directories('include'),
  dependencies: [cuda_dep, meson.get_compiler('cpp').find_library('dl', required: false)],
)

sim_config_dep = declare_dependency(
  sources: files('config.cpp'),
  include_directories: include_directories('.'),
)

sim_lib = shared_library(
  'cuda',
  files(
    'built_ins.cpp',
    'call.cpp',
    'capture.cpp',
    'context.cpp',
    'control.cpp',
    'copy.cpp',
    'device.cpp',
    'entry.cpp',
    'event.cpp',
    'fill.cpp',
    'green.cpp',
    'ipc.cpp',
    'launch.cpp',
    'managed.cpp',
    'memory.cpp',
    'module.cpp',
    'pages.cpp',
    'peer.cpp',
    'pointer.cpp',
    'pool.cpp',
    'ptx.cpp',
    'region.cpp',
    'scheduler.cpp',
    'stand_in.cpp',
    'stream.cpp',
    'usage.cpp',
    'vmm.cpp',
  ),
  dependencies: [sim_dep, sim_config_dep, dependency('threads')],
  override_options: cpp20 + ['unity=off'],
  gnu_symbol_visibility: 'inlineshidden',
  # nodelete: the state and the exit report must outlive a dlclose.
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete', '-Wl,--version-script=' + sim_exports],
  link_depends: sim_exports,
  soversion: '1',
  build_by_default: sim_standalone,
  install: sim_standalone,
  # Away from the loader's search path, where it would hide the real driver.
  install_dir: get_option('libdir') / 'ferrocu' / 'sim',
)

if sim_standalone
  install_headers('include/ferrocu_sim.h')
endif
