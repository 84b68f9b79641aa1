"""Pure functions from the pickled state of one format version to that of the next.

Formats 1 and 2 hold an estimator's attributes as they were. Format 3 holds its
parameters, its public attributes and, under ``"_model"``, its model's ``to_state()``.
"""
