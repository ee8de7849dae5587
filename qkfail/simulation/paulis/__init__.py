"""Wide noisy circuits, as networks of Pauli coefficients with a tensor for each qubit."""
