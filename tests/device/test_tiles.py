import numpy as np

from quantloom.core import MAX_ROWS
from quantloom.formats import F16
from quantloom_sim.device.engine_job import MemoryImage
from quantloom_sim.device.tiles import tiles

ALIGNED_ROWS = MAX_ROWS // 4 * 4


def test_tiles_cover_the_product_once():
    covered = np.zeros((7, 5), int)
    for rows, vectors in tiles(7, 5, most_rows=3, most_vectors=2):
        assert covered[rows, vectors].shape == (
            rows.stop - rows.start,
            vectors.stop - vectors.start,
        )
        assert rows.stop - rows.start <= 3 and vectors.stop - vectors.start <= 2
        covered[rows, vectors] += 1
    assert (covered == 1).all()


def test_the_parts_of_a_tall_job_work_in_place_and_stay_aligned():
    weights, inputs = np.zeros((ALIGNED_ROWS + 9, 6), np.uint8), np.zeros((3, 6), np.uint8)
    image = MemoryImage.of(F16, weights, inputs, 16, base=1 << 32)
    job, (*_, last) = image.job, image.parts(most_vectors=2)
    assert (last.rows, last.vectors, last.results % 16) == (9, 1, 0)
    assert last.weights == job.weights + 6 * ALIGNED_ROWS
    assert last.inputs == job.inputs + 2 * job.input_stride
    assert last.results == job.results + 2 * job.result_stride + 4 * ALIGNED_ROWS
    values = last.register_values()
    assert (values["INPUTS_HIGH"], values["INPUTS_LOW"]) == (1, last.inputs - (1 << 32))


def test_the_tallest_job_is_not_split():
    def heights(rows):
        image = MemoryImage.of(F16, np.zeros((rows, 2), np.uint8), np.zeros((1, 2), np.uint8), 8)
        return [part.rows for part in image.parts(1)]

    assert heights(MAX_ROWS) == [MAX_ROWS]
    assert heights(MAX_ROWS + 1) == [MAX_ROWS - 1, 2]
    assert heights(2 * MAX_ROWS - 1) == [MAX_ROWS - 1, MAX_ROWS]
