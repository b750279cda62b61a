example_kernels = static_library('example_kernels', 'kernels.cpp', fatbin.process('kernels.cu'),
  dependencies: sim_dep, override_options: cpp20)

examples = [executable('legacy', 'legacy.c', dependencies: ferrocu_c_dep,
  override_options: ['c_std=c99'])]
# They import, so for a build without modules they are unfolded as the library is.
foreach name : ['first_steps', 'pipeline', 'partitions', 'out_of_memory', 'fault_injection']
  source = builds_units ? files(name + '.cpp') : custom_target(input: name + '.cpp',
    output: name + '.unfolded.cpp', command: unfold_source)
  examples += executable(name, source, link_with: example_kernels,
    dependencies: [ferrocu_dep, sim_dep], override_options: cpp20)
endforeach

subdir('heat')
