import subprocess
import sys

import pytest
from pydantic import BaseModel, ConfigDict, Field

from qfbench.core.errors import InputError
from qfbench.core.validation import validated


class Leaf(BaseModel):
    model_config = ConfigDict(extra="forbid")
    depth: int = Field(ge=1)


class Tree(BaseModel):
    leaves: dict[str, list[Leaf | None]]


@pytest.mark.parametrize(
    ("leaf", "message"),
    [
        ({"dept": 1}, "unknown key 'dept' in leaves.a[0]. Did you mean 'depth'?"),
        ({}, "the key 'depth' is missing in leaves.a[0]. Add it."),
        ({"depth": 0}, "leaves.a[0].depth should be greater than or equal to 1, not 0."),
        (3, "leaves.a[0] should hold `key: value` pairs, not 3."),
    ],
)
def test_a_mistake_becomes_one_message(leaf, message):
    with pytest.raises(InputError) as caught:
        validated(Tree, {"leaves": {"a": [leaf]}}, "c.yaml")
    assert str(caught.value) == f"c.yaml: {message}"


def test_validating_parameters_imports_no_yaml_library():
    code = "import sys, qfbench.core.validation; sys.exit('ruamel.yaml' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
