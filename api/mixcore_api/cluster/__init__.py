"""The workers, their devices and leases, and the placement of jobs on them."""
