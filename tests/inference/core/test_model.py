import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.core import model as module
from beamtrack_inference.core.model import Model, describe_model, load_model


def test_saving_again_gives_the_same_bytes_and_never_overwrites(knn_file, tmp_path):
    model, copy = load_model(knn_file), tmp_path / "copy.model"
    model.save(copy)
    assert copy.read_bytes() == knn_file.read_bytes()
    assert describe_model(copy)["id"] == model.id
    with pytest.raises(BeamtrackError, match="already exists"):
        model.save(copy)


@given(st.data())
def test_a_cut_or_changed_file_is_refused_or_is_the_same_model(knn_file, tmp_path_factory, data):
    content = bytearray(knn_file.read_bytes())
    place = data.draw(st.integers(0, 4000) | st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / "spoilt.model"
    path.write_bytes(content)
    try:
        outcome = load_model(path).id
    except BeamtrackError as error:
        outcome = str(error)
    assert outcome == load_model(knn_file).id or outcome.startswith(f"{path}: ")
    assert "\n" not in outcome


def test_a_pickle_is_not_a_model(tmp_path):
    path = tmp_path / "weights.pt"
    path.write_bytes(pickle.dumps({"weights": [1, 2]}))
    with pytest.raises(BeamtrackError, match="not a beamtrack model"):
        load_model(path)


def test_a_model_that_lacks_an_array_is_refused_when_loaded(knn_file, tmp_path):
    model = load_model(knn_file)
    arrays = {name: array for name, array in model.arrays.items() if name != "referee/library.path"}
    Model(model.card, arrays).save(tmp_path / "part.model")
    with pytest.raises(BeamtrackError, match="cannot be run"):
        load_model(tmp_path / "part.model")


def test_a_newer_format_asks_for_an_upgrade(knn_file, tmp_path, monkeypatch):
    model = load_model(knn_file)
    with monkeypatch.context() as patch:
        patch.setattr(module, "FORMAT_VERSION", module.FORMAT_VERSION + 1)
        model.save(tmp_path / "new.model")
    with pytest.raises(BeamtrackError, match="upgrade"):
        load_model(tmp_path / "new.model")
