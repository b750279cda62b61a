# One header for each named module. This folder's name is the first part of <ferrocu/NAME.hpp>.
installed_headers = []
internal_headers = []
foreach named : named_modules
  inputs = []
  foreach unit : named['units']
    inputs += unit['source']
  endforeach
  file = named['name'].replace('ferrocu.', '') + '.hpp'
  header = custom_target(file, input: inputs, output: file,
    command: [unfold_command, '--header', named['name'], '@OUTPUT@', '@INPUT@'],
    install: is_top and named['installed'], install_dir: get_option('includedir') / 'ferrocu')
  installed_headers += named['installed'] ? [header] : []
  internal_headers += named['installed'] ? [] : [header]
endforeach
