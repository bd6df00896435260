"""Turns a config's studies into jobs, with their cost and their status. It imports no torch."""
