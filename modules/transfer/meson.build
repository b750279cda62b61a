module = {
  'partitions': ['stores', 'settings', 'copy', 'fill', 'box', 'batch'],
  'inner': ['crew', 'ring', 'staging', 'movers'],
  'sources': ['batch', 'batch_routes', 'box', 'box_routes', 'copy', 'crew', 'fill', 'movers', 'ring',
              'settings', 'staging', 'stores'],
  'dependencies': declare_dependency(sources: fatbin.process('shapes.cu')),
}
