"""The layout of a schedule: an array with a row for each thing that happens, in order.

After a record's fields come three numbers for each of the model's features: its value at the
record, its value at the end of the stretch that leads there, and its slope over that stretch.
"""

# BEHIND counts the records since the individual's first, and WIDTH the numbers in a record.
# SLOPED says whether any feature of the schedule has a slope.
KIND, TIME, BEHIND, WIDTH, SLOPED, STATE, AMOUNT, RATE, INTERVAL, FIELDS = range(10)

# The kinds. A STOP only reports the states, and a CLEAR sets one of them to zero.
STOP, RESET, DOSE, STEADY, CLEAR = range(5)
