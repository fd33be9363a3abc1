"""What a researcher calls."""
