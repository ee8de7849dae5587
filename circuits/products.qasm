// Three features and their products on a line of three qubits, with nothing to train.
OPENQASM 3.0;
include "stdgates.inc";

input float x0;
input float x1;
input float x2;

gate couple(angle_) a, b {
    cx a, b;
    rz(angle_) b;
    cx a, b;
}

qubit[3] q;

h q;
rz(x0) q[0];
rz(x1) q[1];
rz(x2) q[2];
couple(x0 * x1) q[0], q[1];
couple(x1 * x2) q[1], q[2];
