"""From photos to region features: the detectors, the stage that runs them, and the feature store."""

from capsteer.common.moved import keep_old_paths

keep_old_paths()
