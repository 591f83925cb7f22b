"""What the engines rely on in how Bambi builds a model, and in the private parts of
nutpie and numba.
"""

import dataclasses
import subprocess
import sys
from typing import NamedTuple

import bambi as bmb
import numba
import numpy as np
import pymc as pm

import bayesrct as rct
from bayesrct.engines.numerics import numba_internals
from tests.trials import firms, households


def test_bambi_calls_a_prior_s_function_in_its_model_with_the_term_s_name_and_dimensions():
    calls = []

    def build(label, dims=None, **args):
        calls.append((label, dims, list(args), pm.modelcontext(None)))
        return pm.Normal(label, dims=dims)

    own = bmb.Prior("Own", dist=build)
    priors = {
        "Intercept": own,
        "x": own,
        "1|strata": bmb.Prior("Own", dist=build, sigma=own),
        "sigma": {"x": own},
    }
    formula = bmb.Formula("y ~ x + (1|strata)", "sigma ~ 0 + x")
    model = bmb.Model(formula, firms(), priors=priors, auto_scale=False, noncentered=False)
    model.build()
    assert [call[:3] for call in calls] == [
        ("Intercept", None, []),
        ("x", None, []),
        ("1|strata_sigma", [], []),
        ("1|strata", ["strata__factor_dim"], ["sigma"]),
        ("sigma_x", None, []),
    ]
    assert all(call[3] is model.backend.model for call in calls)


def test_bambi_builds_group_terms_in_order_and_names_their_standard_normals_and_sds_after_them():
    model = bmb.Model("y ~ (1|strata) + (0 + x|strata)", firms())
    model.build()
    names = [variable.name for variable in model.backend.model.free_RVs if "|" in variable.name]
    assert names == ["1|strata_sigma", "1|strata_offset", "x|strata_sigma", "x|strata_offset"]


def test_a_translated_model_can_be_printed_and_built_again():
    model = rct.Model("y ~ treat + (1 + treat | site)", households()).to_bambi()
    first = model.backend.model
    model.build()
    assert model.backend.model is not first
    assert set(model.backend.model.named_vars) == set(first.named_vars)
    assert "treat|site ~ CorrelatedNormal(sigma: HalfStudentT" in str(model)


def test_the_general_engine_leaves_no_log_handler_behind():
    code = "import bayesrct.engines.bambi.model, logging; print(logging.getLogger('pymc').handlers)"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "[]\n"
    )


def test_nutpie_s_compiled_model_has_the_fields_that_a_callback_model_fills():
    from nutpie.compile_pymc import CompiledPyMCModel

    fields = {field.name for field in dataclasses.fields(CompiledPyMCModel)}
    assert {
        "compiled_logp_func",
        "compiled_expand_func",
        "user_data",
        "shape_info",
        "_n_dim",
        "_shapes",
    } <= fields


class Pair(NamedTuple):
    counts: np.ndarray
    matrix: np.ndarray


def test_numba_reads_a_block_and_a_tuple_and_calls_a_function_through_their_addresses():
    block = numba_internals.BlockType("Test", matrix=numba.float64[:, ::1], counts=numba.int64[::1])
    as_block = block.reader()
    as_pair = block.tuple_reader(Pair)
    signature = numba.float64(numba.float64)
    double = numba.njit(signature)(lambda x: 2 * x)
    call = numba_internals.caller(signature)

    @numba.njit
    def through_addresses(words, address):
        pair = as_pair(as_block(words))
        return (
            as_block(words).matrix[1, 2],
            pair.matrix[1, 0],
            pair.counts[0],
            call(address, (4.0,)),
        )

    words = block.pack({"matrix": np.arange(6.0).reshape(2, 3), "counts": [2]})
    assert through_addresses(words, numba_internals.address_of(double)) == (5, 3, 2, 8)
