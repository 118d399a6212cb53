"""The oracle: the papers' formulas as printed, sharing none with the backends.

Each formula is written once, against `Tables`, and runs in three arithmetics: balls give the value,
`Bounded` numbers give its budget, and plain floats let the diagnosis try faults on it.
"""
