import pickle

import pytest
from torch.utils.data import DataLoader

from capsteer.pipeline.api import UserError, load_captioner, open_features, run


def test_a_stage_a_dataset_and_a_captioner(cli, project):
    where = {"data": str(project.data), "work": project.work}
    model = run("train-xe", project.recipe, settings={"annotate.length_edges": [3, 8]}, **where)
    assert cli("path", "train-xe", *project.options, "--set=annotate.length_edges=3,8").out == f"{model}\n"

    dataset = pickle.loads(pickle.dumps(open_features(run("features", project.recipe, **where))))
    assert (len(dataset), dataset["4.png"].features.tolist()) == (12, [[4, 2, 3, 0], [4, 2, 3, 1]])
    batch = next(iter(DataLoader(dataset, batch_size=2, collate_fn=dataset.collate)))
    assert (batch.image_ids, batch.mask.tolist()) == (["0.png", "1.png"], [[True, False], [True, True]])
    assert batch.boxes[1].tolist() == [[0, 0, 20, 10]] * 2

    photo = project.data / "images/0.png"
    result = load_captioner(model).caption(str(photo), {"length": 4, "tense": "be"})
    assert result.asked == {"length": "4-8", "tense": "be"}
    assert cli("caption", photo, "--model", model, "--length=4", "--tense=be").out == result.caption + "\n"


def test_mistakes_are_user_errors(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'train-xe'"):
        run("trainxe", work=tmp_path)
    with pytest.raises(UserError, match="capsteer path features"):
        open_features(tmp_path)
