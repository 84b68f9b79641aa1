"""Threads, memory limits, array devices and Dask clusters."""
