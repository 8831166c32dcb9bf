import numpy as np

from kernelpipe.model.fit.duplicates import Coefficients
from kernelpipe.model.fit.starts import Start
from kernelpipe.solver.guess import RoughModel


def test_a_start_keeps_the_stored_layout_of_its_duals():
    rows, values = np.array([4, 7]), np.array([0.5, -0.5])
    empty = Coefficients(rows[:0], values[:0])
    pairs = [RoughModel(rows, values, 3.0, True), empty, Coefficients(rows, values)]
    duals = [[0, 4, 0.5], [0, 7, -0.5], [0, -1, 3], [0, -2, 1], [2, 4, 0.5], [2, 7, -0.5]]
    assert Start(pairs).to_array().tolist() == duals
    read = Start.from_array(np.array(duals)).pairs
    assert list(map(type, read)) == list(map(type, pairs))
    np.testing.assert_equal(read, pairs)
    assert not Start.from_array(Start().to_array()).pairs
