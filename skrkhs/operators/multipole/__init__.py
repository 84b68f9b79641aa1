"""A kernel-independent fast multipole method, for stationary kernels in up to 3 axes.

The points are sorted into an adaptive tree of cubic boxes (`tree`). Seen from outside
its neighbors, the kernel is smooth within a box, so the box's points can be replaced by
charges at a few fixed nodes (`basis`). Adjacent or small boxes interact directly
(`panels`). `matrix` multiplies by the Gram matrix in linear time, and `field` evaluates
one product at new points in logarithmic time. `planning` finds the coordinates and the
box sizes in which a `kernel` is smooth.
"""
