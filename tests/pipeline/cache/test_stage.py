import pytest

from capsteer.annotate.settings import AnnotateSettings
from capsteer.pipeline.cache.stage import Stage, all_settings_but


def test_a_misspelt_keyed_setting_is_an_error():
    with pytest.raises(ValueError, match=r"tag is keyed by .*'tokeniser'. Did you mean 'tokenizer'"):
        Stage("tag", 1, print, {"annotate": AnnotateSettings()}, keyed=["tagger", "tokeniser"])
    with pytest.raises(ValueError, match="Did you mean 'min_count'"):
        all_settings_but("min_counts", AnnotateSettings())


def test_only_keyed_settings_change_the_key():
    def key(**settings):
        return Stage("tag", 1, print, {"annotate": AnnotateSettings(**settings)}, keyed=["tagger"]).key({})

    assert key() == key(min_count=2) != key(tagger="textblob")
