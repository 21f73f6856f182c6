"""Check matrices of well-known CSS codes, built without the product's help."""

import numpy as np

HAMMING = np.array([[1, 0, 1, 0, 1, 0, 1], [0, 1, 1, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]])


def rotated_surface(d):
    checks = [], []
    for i in range(-1, d):
        for j in range(-1, d):
            face = [a * d + b for a in (i, i + 1) for b in (j, j + 1) if 0 <= a < d and 0 <= b < d]
            colour = (i + j) % 2
            if len(face) == 4 or (len(face) == 2 and colour == (i in (-1, d - 1))):
                checks[colour].append(np.isin(range(d * d), face))
    return tuple(np.array(rows, np.uint8) for rows in checks)


def hypergraph_product(h):
    rows, columns = (np.eye(size, dtype=np.uint8) for size in h.shape)
    return (
        np.hstack([np.kron(h, columns), np.kron(rows, h.T)]),
        np.hstack([np.kron(columns, h), np.kron(h.T, rows)]),
    )


def bb72():
    shift, one = np.roll(np.eye(6, dtype=np.int64), 1, axis=1), np.eye(6, dtype=np.int64)
    x, y = np.kron(shift, one), np.kron(one, shift)
    a, b = x @ x @ x + y + y @ y, y @ y @ y + x + x @ x
    return np.hstack([a, b]), np.hstack([b.T, a.T])


def shuffled(pair, seed=0):
    """The same code, with its qubits and checks numbered at random."""
    rng = np.random.default_rng(seed)
    qubits = rng.permutation(pair[0].shape[1])
    return tuple(rng.permutation(matrix)[:, qubits] for matrix in pair)
