mpi_dep = dependency('mpi', language: 'c', required: false, include_type: 'system')
if mpi_dep.found()
  heat = executable('heat', 'main.cpp', 'problem.cpp', fatbin.process('step.cu'),
    # Only MPI's C functions are used.
    cpp_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
    dependencies: [ferrocu_dep, mpi_dep],
    override_options: cpp20)
endif
