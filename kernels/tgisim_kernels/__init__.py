"""Numerical kernels of tgisim: arrays in, arrays out, and nothing about tumours.

Kernels work on many independent problems at once. The last two axes of every array are the
*lanes* (patients by trials, or patients by draws), so the compiler's inner loop always runs over
contiguous, independent numbers. An axis of length 1 is shared by all of its lanes.
"""
