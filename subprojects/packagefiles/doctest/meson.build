project('doctest', version: '2.5.3')

meson.override_dependency('doctest',
  declare_dependency(include_directories: include_directories('.', is_system: true),
    variables: {'headers': meson.current_source_dir() / 'doctest'}))
