# What each program printed on an H100.
foreach name : ['cooperative', 'cub', 'groups', 'histogram', 'locks', 'matrix_product', 'numbers', 'queries',
                'reductions', 'scan', 'stencil', 'streams', 'thrust']
  fs.copyfile(name + '.txt')
endforeach
