"""The bookkeeping of `pga reproduce`: jobs, their rows, and what the paper's notebooks share."""
