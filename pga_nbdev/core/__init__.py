"""Errors, options, the machine, files and the hub: what every other part stands on."""
