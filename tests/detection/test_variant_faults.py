import numpy as np

from benchmarks.detection.paged import in_numpy
from benchmarks.detection.variants import correct
from benchmarks.detection.variants.examples import EXAMPLES
from benchmarks.detection.variants.faults import CORRECT, FAULTS
from benchmarks.detection.variants.scoring import planned


def test_each_fault_shows_on_its_example():
    def numbers(function, arrays, options):
        with np.errstate(all="ignore"):
            results = function(*arrays, **options)
        return np.concatenate([x.astype("f4").ravel() for x in results])

    for name, fault in FAULTS.items():
        example = EXAMPLES[name]()
        got, want = (numbers(f, *example) for f in (fault.function, CORRECT[fault.form]))
        assert not np.allclose(got, want, atol=1e-3), name


def test_alibi_may_be_added_by_the_keys_position_also_where_the_sink_takes_all_the_weight():
    by_position = next(iter(correct.CORRECT.values()))
    base = planned("paged", by_position, "jax")
    case = base.suite.case("core[decode-long+sinks+residual+low-logits-extreme+alibi_slopes]")
    assert in_numpy(base, by_position).verdict(case).passed


def test_an_index_of_minus_one_that_loads_the_first_slot_meets_nan():
    base = planned("latent", CORRECT["latent"], "jax")
    case = base.suite.case("core[nan-padding+float8+scales-tensor+key_indices-packed]")
    faulty = FAULTS["topk_padding_multiplies_slot_zero"].function
    assert in_numpy(base, CORRECT["latent"]).verdict(case).passed
    assert in_numpy(base, faulty).verdict(case).kinds == ["not-finite"]
