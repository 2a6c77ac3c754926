"""The parts of an import: what it does with each kind of file, and what it records."""
