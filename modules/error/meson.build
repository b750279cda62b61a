module = {'partitions': ['result', 'text'], 'sources': ['result', 'text']}
