module = {
  'partitions': ['grid', 'launch', 'code', 'graph'],
  'shared': ['detail'],
  'inner': ['image'],
  'sources': ['code', 'compile', 'graph', 'image', 'launch'],
}
