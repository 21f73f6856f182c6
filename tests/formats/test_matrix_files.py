import io
import zipfile

import numpy as np
import pytest
import scipy.io
from scipy import sparse

from shotmill import Model, ShotmillError
from shotmill.formats.matrix_files import read_matrix
from support import public_file

MATRIX = [[1, 1, 0, 1], [0, 1, 1, 0], [0, 0, 0, 0]]
ALIST = "4 3\n2 3\n1 2 1 1\n3 2 0\n1 0\n1 2\n2 0\n1 0\n1 2 4\n2 3 0\n0 0 0\n"
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


def saved(save, *arguments, **arrays):
    save(stream := io.BytesIO(), *arguments, **arrays)
    return stream.getvalue()


def npy_claiming(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header)


def zipped(content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("arr_0.npy", content)
    return stream.getvalue()


TEXTS = {
    "padded.alist": ALIST,
    "ragged.alist": ALIST.replace(" 0\n", "\n").replace("3 2\n", "3 2 0\n").replace(" ", "\t"),
    "sparse.mtx": saved(scipy.io.mmwrite, sparse.coo_array(MATRIX)).decode(),
    "pattern.mtx": saved(scipy.io.mmwrite, sparse.coo_array(MATRIX), field="pattern").decode(),
    "dense.MTX": saved(scipy.io.mmwrite, np.array(MATRIX)).decode(),
    "floats.txt": saved(np.savetxt, MATRIX, header="H").decode(),
    "printed.txt": str(np.array(MATRIX)),
    "market.txt": saved(scipy.io.mmwrite, sparse.coo_array(MATRIX)).decode(),
    "bits.txt": "1101\n0110\n0000",
    "commas.csv": "1,1,0,1\n0,1,1,0\n0,0,0,0\n",
    "semicolons.csv": "1;1;0;1\n0;1;1;0\n0;0;0;0\n;;;\n",
}
BINARIES = {
    "bool.npy": saved(np.save, np.array(MATRIX, bool)),
    "dense.npz": saved(np.savez_compressed, h=MATRIX),
    "csr.npz": saved(sparse.save_npz, sparse.csr_matrix(MATRIX)),
    "coo.npz": saved(sparse.save_npz, sparse.coo_array(MATRIX, dtype=float)),
}


@pytest.mark.parametrize("name", [*TEXTS, *BINARIES])
def test_every_format_gives_the_matrix_even_from_windows(tmp_path, name):
    path = tmp_path / f"matrice à {name}"
    contents = [BINARIES[name]] if name in BINARIES else [TEXTS[name].encode()]
    if name in TEXTS:
        contents.append(f"\n{TEXTS[name]}".replace("\n", " \r\n\r\n").encode("utf-8-sig"))
    for content in contents:
        path.write_bytes(content)
        assert read_matrix(path).toarray().tolist() == MATRIX


CSR = {"format": "csr", "shape": (2, 2), "data": [1], "indices": [0]}
BAD = {
    "pickle.npy": (saved(np.save, np.array([{}])), "pickled"),
    "pickle.npz": (saved(np.savez, h=np.array([{}])), "pickled"),
    "huge.npy": (npy_claiming((10**6, 10**6)), "1,000,000,000,000 entries, and the limit"),
    "huge.npz": (zipped(npy_claiming((10**12,))), "1,000,000,000,000 entries, and the limit"),
    "short.npy": (npy_claiming((10**4, 10**4)), "ends before"),
    "hollow.npy": (npy_claiming((0, 10**12)), "1,000,000,000,000 columns"),
    "wide.npz": (saved(sparse.save_npz, sparse.coo_array((1, 10**12))), "000 columns"),
    "two.npz": (saved(np.savez, hx=MATRIX, hz=MATRIX), r"2 arrays \(hx, hz\)"),
    "indptr.npz": (saved(np.savez, **CSR, indptr=[0, 10**9, 1]), "is not a matrix saved"),
    "cut.npz": (BINARIES["csr.npz"][:200], "is not a matrix saved"),
    "text.npy": (b"1 0 1 0 1 0", "is not a NumPy array"),
    "cube.npy": (saved(np.save, np.ones((2, 2, 2))), "two dimensions"),
    "wide.mtx": (f"{BANNER}1 1000000000000 0", "1,000,000,000,000 columns"),
    "huge.mtx": (f"{BANNER}9 9 1000000000000", "1,000,000,000,000 entries"),
    "short.mtx": (f"{BANNER}9 9 100000000", "ends before"),
    "outside.mtx": (f"{BANNER}2 2 1\n3 1 1", "is not a Matrix Market"),
    "ternary.mtx": (f"{BANNER}2 2 1\n2 1 2", r"\[1, 0\] is 2"),
    "huge.alist": ("1000000000000 1000000000000\n3 6\n", "ends before"),
    "short.alist": (ALIST[:-12], "ends before"),
    "torn.alist": (ALIST.replace("1 2 4", "1 2 3"), "different matrices"),
    "ragged.txt": ("1 0\n1", "row 2 has 1 entries"),
    "formula.csv": ("#N/A,0\n0,1", "'#N/A"),
    "array.dat": (BINARIES["bool.npy"], "NumPy array whose name"),
    "matlab.mat": (saved(scipy.io.savemat, {"H": MATRIX}), "MATLAB .mat"),
    "flat.npy": (saved(np.save, np.ones(6)), "flat list of 6"),
    "alist.txt": (ALIST, "an alist whose name"),
    "empty.txt": ("\n", "it is empty"),
    "gap.csv": ("1,,0\n0,,1", "row 1 has an empty cell"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name):
    content, message = BAD[name]
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(ShotmillError, match=f"{name}: .*{message}"):
        read_matrix(tmp_path / name)


@pytest.mark.parametrize("text", ["0.1 0 1 0.25", "0.1\n0\n1\n2.5e-1\n"])
def test_priors_are_a_row_or_a_column(tmp_path, text):
    (tmp_path / "p.txt").write_text(text)
    assert Model.from_matrices(MATRIX, tmp_path / "p.txt").priors.tolist() == [0.1, 0, 1, 0.25]
    with pytest.raises(ShotmillError, match=r"p\.txt: has shape .* 3 probabilities"):
        Model.from_matrices(np.eye(3), tmp_path / "p.txt")


@pytest.mark.parametrize(
    ("name", "shape", "entries"),
    [
        ("bposd_mkmn_16_4_6.txt", (12, 16), 48),
        ("kit_GB_48_6_Gx.alist", (27, 48), 282),
        ("kit_GB_48_6_Gz.alist", (27, 48), 306),
        ("ldpc_hx_400_16_6.npz", (192, 400), 1344),
        ("vecdec_96.3.963.alist", (48, 96), 288),
        ("vecdec_QX40.mtx", (16, 40), 80),
    ],
)
def test_public_matrices_load(name, shape, entries):
    matrix = read_matrix(public_file(f"matrices/{name}"))
    assert (matrix.shape, matrix.nnz) == (shape, entries)


def test_public_matrices_with_quirks_load_or_say_why_not():
    stored_zeros = read_matrix(public_file("matrices/ldpc_lx_400_16_6.npz"))
    exponents = read_matrix(public_file("matrices/bposd_hgp_400_16_6_lx.txt"))
    assert stored_zeros.shape == exponents.shape == (16, 400)
    assert stored_zeros.nnz == 128

    parts = ("Hdec.npz", "error_priors.npy", "Adec.npz")
    model = Model.from_matrices(*(public_file(f"matrices/relay_144_12_12_{x}") for x in parts))
    assert (model.num_detectors, model.num_faults, model.num_observables) == (1008, 8785, 12)

    with pytest.raises(ShotmillError, match=r"over GF\(4\)"):
        read_matrix(public_file("matrices/kit_GB_48_6_H.alist"))
