"""From states to scores: measure, compare, track and monitor."""
