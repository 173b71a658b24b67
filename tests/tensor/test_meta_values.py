"""Metadata on its way between Python and the library."""

import numpy as np
import pytest

import serrate as sr


def test_update_takes_any_keyword_as_a_key():
    x = sr.asarray([1])
    x.meta.update([("id", "a")], other=3)
    assert x.meta == {"id": "a", "other": 3}


@pytest.mark.parametrize("damage", [b"[(((a', '<i4')]", b"[1,2,3,4,5,6,7]", b"[('age','<i8')]", b"[('age', '|O')]"])
def test_a_damaged_list_of_fields_is_a_value_error(damage, tmp_path):
    records = np.array([(7,), (9,)], [("ab", "<i4")])
    path = tmp_path / "x.safetensors"
    sr.save(path, sr.asarray([1], meta={"records": records}))
    assert sr.load(path).meta["records"].tolist() == records.tolist()

    damaged = tmp_path / "damaged.safetensors"
    damaged.write_bytes(path.read_bytes().replace(b"[('ab', '<i4')]", damage))
    with pytest.raises(ValueError, match="expected"):
        sr.load(damaged).meta["records"]
