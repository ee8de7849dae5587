// Three features on four qubits, read twice, with trainable angles between the two readings.
// Inputs named x0, x1, ... take the columns of the data; the others are trained by alignment.
OPENQASM 3.0;
include "stdgates.inc";

input float x0;
input float x1;
input float x2;
input float w0;
input float w1;
input float w2;
input float w3;

qubit[4] q;

ry(x0) q[0];
ry(x1) q[1];
ry(x2) q[2];
ry((x0 + x1) / 2) q[3];

cz q[0], q[1];
cz q[2], q[3];
cz q[1], q[2];
cz q[3], q[0];

rx(w0) q[0];
rx(w1) q[1];
rx(w2) q[2];
rx(w3) q[3];

rz(x1) q[0];
rz(x2) q[1];
rz(x0) q[2];
rz(x2) q[3];
