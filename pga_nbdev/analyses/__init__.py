"""The other analyses, each from its mathematics to its public function."""
