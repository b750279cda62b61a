# The cases call the driver too. They link the simulator but keep no path to it, so that on a
# machine with a GPU the loader finds the real one.
driver_link_args = ['-L' + fs.parent(sim_lib.full_path()), '-l:libcuda.so.1']

suites += executable('capi_tests',
  'check.cpp', 'support.c', 'errors_test.c', 'drv_context_test.c', 'drv_memory_test.c',
  c_args: '-D_POSIX_C_SOURCE=200809L',
  dependencies: [support_dep, ferrocu_c_dep],
  link_args: driver_link_args,
  link_depends: sim_lib,
  override_options: cpp20 + ['c_std=c99'],
)
