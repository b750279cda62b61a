test_support = static_library('test_support', 'harness/main.cpp', 'harness/process.cpp',
  dependencies: [doctest_dep, sim_dep], override_options: cpp20)
# For tests that import no module.
support_dep = declare_dependency(include_directories: 'harness', link_whole: test_support,
  dependencies: [doctest_dep, sim_dep, dependency('threads')])
test_dep = [support_dep, ferrocu_dep]

# Each folder adds its doctest programs to `suites`. Loading a module restarts clang's __COUNTER__, by
# which doctest names its cases, so of files that compile as one the first imports all that the rest do.
suites = []
foreach folder : ['layers', 'sim', 'support', 'error', 'driver', 'trace', 'device', 'context', 'stream', 'memory',
                  'kernel', 'transfer', 'array', 'file', 'order', 'share', 'workspace', 'capi', 'cli',
                  'examples', 'boost', 'interop', 'interpreter', 'proofs', 'planted']
  if fs.is_file(folder / 'meson.build')
    subdir(folder)
  endif
endforeach

# The slowest come last above, and tests/run starts them first, so that no core is left idle.
suite_paths = []
foreach suite : suites
  suite_paths = [suite.full_path().split(meson.project_build_root() + '/')[-1]] + suite_paths
  test(suite.name(), suite, depends: [sim_lib, ptx_lib, runtime_libs], timeout: 600, env: {
    'FERROCU_DRIVER': sim_lib.full_path(),
    'LD_LIBRARY_PATH': fs.parent(sim_lib.full_path()),
  })
endforeach
# What tests/run reads, here and in a bundle.
configure_file(output: 'suites', capture: true, command: ['printf', '%s\n', suite_paths])
