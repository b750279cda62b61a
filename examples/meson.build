example_kernels = static_library('example_kernels', 'kernels.cpp', fatbin.process('kernels.cu'),
  dependencies: sim_dep, override_options: cpp20)

examples = [executable('legacy', 'legacy.c', dependencies: ferrocu_c_dep,
  override_options: ['c_std=c99'])]
foreach name : ['first_steps', 'pipeline', 'partitions', 'out_of_memory', 'fault_injection']
  examples += executable(name, name + '.cpp', link_with: example_kernels,
    dependencies: [ferrocu_dep, sim_dep], override_options: cpp20)
endforeach

subdir('heat')
