"""Which worker runs what: placement, leases, and the messages and heartbeats that carry them."""
