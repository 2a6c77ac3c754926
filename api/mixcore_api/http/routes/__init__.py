"""The HTTP interface. Routes parse and answer; the modules above them decide."""
