module = {'shared': ['detail'], 'sources': ['driver']}
