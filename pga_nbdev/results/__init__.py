"""Results that print, plot, save and load."""
