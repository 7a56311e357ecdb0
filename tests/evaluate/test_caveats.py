import numpy as np
import pytest
from scipy import stats

from capsteer.evaluate.caveats import mean_and_margin, mean_interval, paired_p_value


def test_the_bootstrap_draws_photos_not_captions():
    """Five copies of each photo's score tell no more than one, so the interval is the binomial's for 100."""
    values, photos = np.repeat(np.arange(100) < 30, 5), np.repeat(np.arange(100), 5).astype(str)
    assert mean_interval(values, photos) == pytest.approx(
        stats.binom.ppf([0.025, 0.975], 100, 0.3) / 100, abs=0.011
    )


def test_the_paired_test_is_the_sign_test_when_photos_differ_by_equal_amounts():
    differences, photos = np.repeat([1.0] * 9 + [-1.0] * 3, 2), np.repeat(np.arange(12), 2).astype(str)
    assert paired_p_value(differences, photos) == pytest.approx(stats.binomtest(9, 12).pvalue, abs=0.02)
    assert paired_p_value(0 * differences, photos) == 1


def test_the_interval_mean_and_margin_is_students():
    assert mean_and_margin([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)


def test_few_photos_get_students_interval_within_the_scores_limits():
    """The mean is 500, its standard error 100 / sqrt(3), and t is 4.303 at two degrees of freedom."""
    values = np.array([400.0, 500, 600])
    assert mean_interval(values, list("abc")) == pytest.approx([251.6, 748.4], abs=0.05)
    assert mean_interval(values[:2], list("ab"), (0, 1000)) == [0, 1000]
