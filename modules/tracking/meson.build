module = {
  'internal': true,
  'before': ['region'],
  'partitions': ['context', 'scope', 'timeline', 'deferred', 'block', 'classifier', 'uses', 'submit'],
  'sources': ['block', 'classifier', 'context', 'context_table', 'deferred', 'scope', 'submit',
              'timeline', 'uses'],
}
