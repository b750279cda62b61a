module = {'shared': ['detail'], 'sources': ['context', 'partition']}
