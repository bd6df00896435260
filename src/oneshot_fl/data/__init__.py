"""Datasets: fetching, reading and preparing them as uint8 arrays, and augmenting those."""
