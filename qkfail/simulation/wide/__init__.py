"""The states of wide circuits, in as few passes over the amplitudes as possible.

All the one-qubit gates between two entangling layers become one rotation, or "turn", of each qubit.
`sweeps` applies the layers by compiled loops on the CPU, and `products` by array calls on a GPU.
Where a circuit has a small bond, `halves` skips the layers.
"""
