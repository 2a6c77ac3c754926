"""From flags and spec files to validated specs."""
