# What each program printed on an H100.
foreach name : ['cooperative', 'cub', 'groups', 'histogram', 'locks', 'matrix_product', 'numbers', 'queries',
                'reductions', 'scan', 'stencil', 'streams', 'thrust']
  configure_file(input: name + '.txt', output: name + '.txt', copy: true)
endforeach
