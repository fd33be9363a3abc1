"""From texts and a language model to cached hidden states."""
