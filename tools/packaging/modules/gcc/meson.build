# g++ 14 cannot build these modules as they are written: it writes a `ferrocu.std` that it cannot
# read back, and without that module it crashes while it merges each unit's copy of the standard
# library. So its importers get one module round the headers, under each of the modules' names.
gcc_units = [{'name': 'ferrocu', 'source': files('ferrocu.ixx')}]
foreach module : modules
  if not module.get('internal', false) and module['name'] not in ['std', 'ferrocu']
    name = 'ferrocu.' + module['name']
    gcc_units += {
      'name': name,
      'source': configure_file(input: 'alias.ixx.in', output: name + '.ixx', configuration: {'name': name}),
    }
  endif
endforeach
