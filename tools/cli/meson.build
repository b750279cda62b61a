# Relative, so that an installed prefix can be moved.
bin_to_lib = run_command('realpath', '-ms', '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'), check: true).stdout().strip()

# Apart from the rest, so that a changed module does not rebuild them. They are slow to compile,
# and their speed does not matter.
cli_shell = static_library('cli_shell', 'boost.cpp', 'main.cpp', 'output.cpp', 'programs.cpp', 'sim.cpp',
  cpp_args: ['-DFERROCU_VERSION="@0@"'.format(meson.project_version()),
             '-DFERROCU_BIN_TO_LIB="@0@"'.format(bin_to_lib)],
  dependencies: [cli11_dep, json_dep, sim_dep, sim_config_dep.partial_dependency(includes: true),
                 boost_launcher_dep.partial_dependency(includes: true)],
  override_options: cpp20 + ['optimization=0'])

cli = executable('ferrocu',
  'check.cpp',
  'info.cpp',
  'load.cpp',
  'bench/bench.cpp',
  'bench/burst.cpp',
  'bench/compile.cpp',
  'bench/compute.cpp',
  'bench/file.cpp',
  'bench/first.cpp',
  'bench/history.cpp',
  'bench/memory.cpp',
  'bench/pinning.cpp',
  'bench/queued.cpp',
  'bench/race.cpp',
  'bench/shapes.cpp',
  'bench/transfer.cpp',
  link_whole: cli_shell,
  dependencies: [ferrocu_dep, sim_dep, sim_config_dep, boost_launcher_dep],
  # In two halves, since it is compiled last, when the other cores have nothing to do.
  override_options: as_one + ['unity_size=8'],
  install_rpath: '$ORIGIN' / bin_to_lib,
  install: true)

cub_compiler = find_program(toolkit / 'bin/nvcc', required: false)
if cub_compiler.found()
  custom_target('ferrocu-cub.so', input: 'bench/cub.cu', output: 'ferrocu-cub.so',
    command: [cub_compiler, '-O2', '-shared', '-Xcompiler=-fPIC', '@INPUT@', '-o', '@OUTPUT@'],
    depend_files: 'bench/peer.h', install: true, install_dir: get_option('libdir') / 'ferrocu')
endif
