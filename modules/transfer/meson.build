module = {
  'partitions': ['copy', 'fill', 'box', 'batch'],
  'shared': ['detail'],
  'inner': ['staging/progress', 'staging/ring', 'staging/staging', 'routes'],
  'sources': ['batch', 'batch_routes', 'box', 'box_routes', 'copy', 'copy_routes', 'fill', 'settings',
              'staging/pipeline', 'staging/progress', 'staging/ring', 'staging/staging'],
}
