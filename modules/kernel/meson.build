module = {
  'partitions': ['grid', 'tracked', 'launch', 'code', 'graph', 'built_in', 'generate'],
  'inner': ['image'],
  'sources': ['built_in', 'code', 'compile', 'generate', 'graph', 'image', 'launch', 'tracked'],
  'dependencies': declare_dependency(sources: fatbin.process('generators.cu'),
    compile_args: '-DFERROCU_OLDEST_GPU=' + architectures[0]),
}
