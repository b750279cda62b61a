lossy_driver = shared_module('lossy_driver', 'lossy_driver.c', dependencies: sim_dep)
suites += executable('cli_tests', 'check_test.cpp', 'command_test.cpp', 'load_test.cpp',
  dependencies: support_dep, link_depends: [cli, lossy_driver], override_options: as_one)
