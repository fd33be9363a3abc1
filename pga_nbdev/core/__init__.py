"""Errors, options, files and threads: what every other part stands on."""
