"""The mathematics: arrays in, arrays and data frames out."""
