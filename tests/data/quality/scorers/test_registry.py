import typing

from raynmt.config.schema import QualityConfig
from raynmt.data.quality.scorers import SCORERS


def test_the_config_accepts_exactly_the_registered_scorers():
    assert set(typing.get_args(QualityConfig.model_fields["scorer"].annotation)) == {*SCORERS, "none"}
