def doubts_among(*a):
    return []


def doubts_of(*a):
    return []
