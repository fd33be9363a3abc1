"""Whether a score holds, and what causes it."""
