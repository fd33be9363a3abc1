"""The record of a run, and its tables, plots and files."""
