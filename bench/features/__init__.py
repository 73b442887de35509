"""Each feature through each interface, on a usual input and on one ten times as large.

A group is a benchmark whose table of `Case`s runs on two `Site`s, one for each size.
"""
