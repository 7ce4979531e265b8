"""The steps by which a lead gives out beads, and a worker takes them."""
