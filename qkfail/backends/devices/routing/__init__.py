"""Short circuits on the couplers of a patch: parity walks, and the router that rivals them."""
