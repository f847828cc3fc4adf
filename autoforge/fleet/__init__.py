"""Spreads a search's jobs over cards, here or on a Dask cluster, and outlives the loss of any of them.

A station is one card with its judge. A group is the stations of one environment, and looks like one harness.
"""
