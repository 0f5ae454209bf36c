from dataclasses import replace

import pareg
from pareg.evaluation.phantoms import Breast, Visit


def test_a_tree_that_is_followed_only_in_part_is_named():
    breast, visit = Breast(911, 1.2), replace(Visit.repositioned(912), trees_mm={8: (13.97, -0.86, 0)})
    result = pareg.register(breast.scan(Visit(911)), breast.scan(visit)).result
    assert (result.verdict, len(result.regions)) == ("doubtful", 1)
