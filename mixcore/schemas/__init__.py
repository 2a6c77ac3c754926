"""The types that cross a process or a release: specs, responses, messages, and the tables."""
