"""All of `pga reproduce` and `pga rehearse`."""
