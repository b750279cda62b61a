# The build's generators: of embedded device code, and of plain C++ from module units.

nvcc = find_program(toolkit / 'bin/nvcc', 'nvcc')

# A cubin runs on every later GPU of its major architecture, so the first of each is enough. PTX for
# the oldest covers those to come, and lets nvcc's slow front end run only once.
gpu_codes = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
architectures = []
foreach major : range(5, 30)
  foreach minor : range(10)
    if 'sm_@0@@1@'.format(major, minor) in gpu_codes
      architectures += '@0@@1@'.format(major, minor)
      break
    endif
  endforeach
endforeach
oldest_gpu = 'compute_' + architectures[0]

embed = find_program('embed')
# No host code is compiled, so the host compiler's version does not matter.
embed_arguments = ['@INPUT@', '@OUTPUT@', nvcc.full_path(), '-std=c++17',
                   '-allow-unsupported-compiler', '-Wno-deprecated-gpu-targets']

# fatbin.process('name.cu') makes name.fatbin.h, which defines the array name_fatbin.
fatbin_arguments = embed_arguments + ['-Xfatbin=-compress-all', '-arch=' + oldest_gpu,
  '-code=@0@,sm_@1@'.format(oldest_gpu, ',sm_'.join(architectures))]
fatbin = generator(embed, output: '@BASENAME@.fatbin.h', depfile: '@BASENAME@.fatbin.h.d',
  arguments: fatbin_arguments)

unfold_command = [find_program('python3'), files('unfold.py')]
unfold_source = unfold_command + ['--source', meson.project_source_root(), '@OUTPUT@', '@INPUT@']
