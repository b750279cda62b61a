scripts = []
foreach file : ['forms.py', 'table.py', 'values.py']
  scripts += fs.copyfile(file)
endforeach
fs.copyfile('answers.xz')

forms_ptx = custom_target(input: scripts, output: 'forms.ptx', capture: true,
  command: [find_program('python3'), '-B', '@INPUT0@', 'ptx'])
if is_main_build
  # So that a form which PTX does not have fails here, and not only on a GPU.
  custom_target(input: forms_ptx, output: 'forms.o', build_by_default: true,
    command: [nvcc, '-cubin', '-arch=sm_90', '-Xptxas=-O0', '@INPUT@', '-o', '@OUTPUT@'])
endif

run_forms = executable('run_forms', 'run_forms.cpp', dependencies: cuda_dep,
  link_args: driver_link_args, link_depends: sim_lib, override_options: cpp20)
